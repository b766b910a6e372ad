"""Forms of a class in which a DEC's games are quicker to solve than from their matrices."""
