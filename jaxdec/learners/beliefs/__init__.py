"""What a rule knows: weights on a finite class, a posterior, or a regression."""
