"""Small named checks, each with a remedy."""
