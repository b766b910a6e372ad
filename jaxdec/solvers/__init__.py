"""From a saddle problem to a certified `Solution`. Nothing here knows about models."""
