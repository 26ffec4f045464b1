"""From the data and a time budget to a submission. `rules` chooses, `stages` acts and `loop` joins them."""
