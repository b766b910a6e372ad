"""Compiling costs far more than solving, so the tests share a few array shapes."""
