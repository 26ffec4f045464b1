"""The training loop, inference, checkpoints, and the child process with its watchdog."""
