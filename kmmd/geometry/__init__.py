"""Rows of numbers and the distances between them, for the kernels and for the engine."""
