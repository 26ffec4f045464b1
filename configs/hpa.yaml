# Human Protein Atlas 2018: any of 28 places in a cell, from a grey PNG for each of four stains.
# The files' names are from memory.
extends: base
task:
  competition: human-protein-atlas-image-classification
  train: train.csv
  train_images: train
  test_images: test
  id: Id
  target: Target
  kind: multilabel
  metric: {name: f1, args: {average: macro}}
  images:
    files: "{Id}_{red,green,blue,yellow}.png"
    channels: 4
    scale: train
model: {name: resnet34}
train: {image_size: 512, epochs: 20, loss: focal}
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.6, 1.0]}}
    - RandomRotate90
    - HorizontalFlip
predict: {tta: dihedral}
