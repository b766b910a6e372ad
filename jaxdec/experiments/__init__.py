"""Running learners: over many seeds, or against an environment of the user's."""
