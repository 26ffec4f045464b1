# HuBMAP: the glomeruli in kidney slides of gigabytes, with one mask a slide. It needs the `tiff` extra.
# The layout has not been checked against the competition's files.
extends: base
task:
  competition: hubmap-kidney-segmentation
  train: train.csv
  train_images: train
  test_images: test
  id: id
  target: encoding
  kind: segmentation
  masks: {order: columns}
  images: {downscale: 4}
  metric: dice
model: {name: resnet34.a1_in1k, decoder: unet}
train: {image_size: 256, resize: tile, epochs: 30, lr: 1.0e-3}
augment:
  transforms:
    - RandomRotate90
    - HorizontalFlip
    - {name: ShiftScaleRotate, args: {scale_limit: 0.2, border_mode: 4}}
    - HueSaturationValue
    - RandomBrightnessContrast
kaggle: {code_competition: true, rerun_hours: 9, rehearsal_images: 2, hidden_images: 15} # the count is from memory
