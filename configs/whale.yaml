# Humpback Whale Identification: 5,004 individuals by their flukes. 2,073 have a single photo, and 9,664 of the
# 25,361 photos show a whale that nobody had named.
extends: base
task:
  competition: humpback-whale-identification
  train: train.csv
  train_images: train
  test_images: test
  id: Image
  target: Id
  kind: identification # an ArcFace head, then the nearest training photos
  new_label: new_whale # where it ranks is tuned inside the nested score
  metric: map_at_k
model: {name: convnext_small, pooling: gem}
train:
  epochs: 30
  image_size: [256, 512]
  resize: squash
  loss: {name: arcface, args: {scale: 30, margin: 0.3}}
augment:
  transforms: [ShiftScaleRotate, RandomBrightnessContrast] # a mirrored fluke is another whale's
predict: {tta: none}
