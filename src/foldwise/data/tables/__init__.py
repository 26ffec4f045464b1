"""From a competition's tables, however they are written, to a Competition."""

from foldwise.data.tables.loading import load_competition, load_test

__all__ = ["load_competition", "load_test"]
