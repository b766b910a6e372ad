"""Measures of how hard a class is to learn."""
