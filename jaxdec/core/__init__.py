"""Plumbing that every layer shares: records, input checks, arithmetic and batching."""
