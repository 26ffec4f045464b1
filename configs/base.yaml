# What the competition configs share: settings for eight TPU cores. docs/config.md lists every key.
folds: {count: 5, seed: 0}
train:
  epochs: 10
  batch_size: 128 # over all cores
  lr: 3.0e-4
  warmup_epochs: 1
predict: {tta: flips}
