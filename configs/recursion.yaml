# Recursion Cellular: which of 1,108 siRNAs a well was given. A well has two sites of six channels, each a PNG.
# The folders are from memory.
extends: base
task:
  competition: recursion-cellular-image-classification
  train: train.csv
  test: test.csv
  train_images: train
  test_images: test
  id: id_code
  target: sirna
  hooks: {tables: recursion.py:batches}
  group: batch # the experiment, as the test wells are from other ones
  kind: multiclass
  metric: accuracy
  images:
    files: "{experiment}/Plate{plate}/{well}_s{1,2}_w{1..6}.png"
    channels: 6
    scale: image # takes away most of what sets one experiment's images apart
model: {name: densenet121, items: mean}
train: {image_size: 384, batch_size: 64, epochs: 30, cutmix: 1.0}
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.5, 1.0]}}
    - RandomRotate90
    - HorizontalFlip
predict: {tta: dihedral}
