"""Sizes: expressions, the declared range, CP splits, the solver, and fitting relations to samples."""
