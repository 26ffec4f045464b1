"""One file for each ensemble.method."""
