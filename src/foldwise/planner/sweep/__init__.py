"""`make sweep`: which trials there are, in what order they train, and which are stopped early."""
