"""Scores of plain arrays. Nothing here imports torch."""
