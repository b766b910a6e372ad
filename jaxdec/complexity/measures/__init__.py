"""The first paper's other measures. These are small searches, so they run in NumPy."""
