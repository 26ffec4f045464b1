"""The training loop, its state, resuming, and what a run takes from earlier ones."""
