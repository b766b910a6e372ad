"""The models that the data leave plausible, and the most that a run has lost in any of them."""
