"""Playing one round at a time, against a world outside JAX."""
