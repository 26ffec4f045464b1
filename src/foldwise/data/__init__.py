"""Tables, splitting, image sources, the shard store, order, augmentation and the loader."""
