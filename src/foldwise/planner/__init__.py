"""Verbs that choose recipes. They only write ordinary configs, and run them."""
