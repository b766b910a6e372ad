"""The DEC of a large class of MDPs, in time that is nearly linear in its size."""
