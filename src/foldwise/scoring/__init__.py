"""Metrics and blending, in NumPy."""
