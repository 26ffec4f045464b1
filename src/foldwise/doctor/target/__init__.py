"""Will it fit? The training step, compiled by the real TPU compiler on a machine that has no TPU."""
