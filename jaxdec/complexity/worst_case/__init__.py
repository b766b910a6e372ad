"""The supremum of a coefficient over its references, and what follows from it."""
