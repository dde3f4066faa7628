"""ω: the solvers, and `solve`, which owns their derivative."""
