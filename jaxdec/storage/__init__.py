"""Stored runs and agents: their files, and who may write them."""
