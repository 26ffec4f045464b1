"""A code competition's rerun: the bundle, the inference that runs from it, and its rehearsal at home."""
