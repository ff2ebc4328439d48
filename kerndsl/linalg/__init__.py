"""Structured matrices and their solvers. Nothing here knows what a kernel is."""
