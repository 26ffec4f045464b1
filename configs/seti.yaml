# SETI Breakthrough Listen: a drifting signal in the three on-target spectrograms of six, as float16 arrays.
# The layout is from memory.
extends: base
task:
  competition: seti-breakthrough-listen
  train: train_labels.csv
  train_images: train # in a folder for each first letter
  test_images: test
  id: id
  target: target
  kind: binary
  metric: auc
  images: {axes: [channel, y, x], channels: 6, dtype: float16, scale: image}
model: {name: efficientnet_b0}
train: {image_size: [272, 256], resize: squash, mixup: 1.0, epochs: 15, lr: 1.0e-3}
augment:
  transforms: [HorizontalFlip, VerticalFlip]
