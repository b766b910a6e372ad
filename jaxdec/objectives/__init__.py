"""From a class, a goal, a reference and gamma to a game."""
