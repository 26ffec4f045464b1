"""Folds that keep every group together and give every label its share."""

from foldwise.data.folds.table import FoldTable, Split

__all__ = ["FoldTable", "Split"]
