"""One self-contained HTML page about every run."""
