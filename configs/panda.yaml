# PANDA: the ISUP grade of a prostate biopsy, from a bag of tiles of its slide, a pyramid TIFF of three levels.
# The folders and the levels are from memory. It needs the `tiff` extra.
extends: base
task:
  competition: prostate-cancer-grade-assessment
  train: train.csv
  test: test.csv
  train_images: train_images
  test_images: test_images # only the rerun has it
  id: image_id
  target: isup_grade
  kind: ordinal
  metric: {name: kappa, args: {weights: quadratic}}
  images: {tile: 1024, items: 32}
  on_missing: skip
shards: {size: 256} # a quarter of the tile's side, so tiles are read from the middle level
model: {name: efficientnet_b0, items: attention}
train: {image_size: 224, batch_size: 16, epochs: 20}
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.75, 1.0]}}
    - RandomRotate90
    - HorizontalFlip
    - HueSaturationValue
predict: {tta: hflip}
kaggle: {code_competition: true, rerun_hours: 6}
