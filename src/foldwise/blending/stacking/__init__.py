"""Combiners that learn from the members and the table, and when one replaces the plain blend."""
