"""The value of a policy that was not the one played, from a log."""
