"""Scores of plain arrays. Nothing here imports torch."""

from foldwise.metrics import formulas, likelihoods, rankings

__all__ = ["formulas", "likelihoods", "rankings"]
