"""What each kind of task means. Nothing here imports torch."""
