"""The DEC of every tabular MDP of a size. docs/internals/all-mdps.md has the proofs."""
