"""Networks, losses, optimizers and test-time augmentation."""
