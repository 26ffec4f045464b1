"""One module a verb. A stage builds what it needs, skips what is done, and returns a plain dict."""
