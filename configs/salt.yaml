# TGS Salt: where is the salt in a seismic image of 101 x 101? Runs go down the columns.
extends: base
task:
  competition: tgs-salt-identification-challenge
  train: train.csv
  train_images: train/images
  test_images: test/images
  id: id
  target: rle_mask
  kind: segmentation
  masks: {order: columns}
  metric: mean_precision
model: {name: resnet34.a1_in1k, decoder: {name: unet, args: {attention: scse}}, presence: true}
train:
  image_size: 192
  epochs: 60
  batch_size: 64
  lr: 1.0e-3
  # The decoder learns where the salt is, and the head for presence whether there is any.
  loss: {name: bce+lovasz, args: {weights: [0.6, 0.6], elu: true, empty: 0.15}}
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.65, 1.0], p: 0.5}}
    - {name: Rotate, args: {limit: 10, border_mode: 4, p: 0.3}}
    - HorizontalFlip # never upside down: salt lies below the rock
    - {name: RandomBrightnessContrast, args: {brightness_limit: 0.1, contrast_limit: 0.1}}
predict: {tta: hflip}
