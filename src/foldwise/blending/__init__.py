"""Members, combiners and nested scores."""
