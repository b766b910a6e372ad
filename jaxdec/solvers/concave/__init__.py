"""Saddle problems that are linear in the minimiser and concave in the maximiser."""
