"""How a table says that a cell has no value. Loader workers import this, so it needs no pandas."""

MISSING = frozenset(("", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL"))
