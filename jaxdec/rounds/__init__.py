"""One round of play, and the problems and truths that it is played on."""
