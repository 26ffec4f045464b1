"""One module a verb. Each returns the dict that --json prints, and none imports another."""
