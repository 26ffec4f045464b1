"""Networks, their checkpoints, losses and optimizers."""
