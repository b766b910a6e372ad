"""What to make of results: comparisons, logs and plans."""
