"""Splitting the next batch of trials among a bandit's arms."""
