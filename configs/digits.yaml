# Digit Recognizer: MNIST, with each image's 784 pixels in the columns of its table. The layout is from memory.
extends: base
task:
  competition: digit-recognizer
  train: train.csv
  test: test.csv
  train_images: train.csv
  test_images: test.csv
  id: ImageId # the tables have none, so their rows are numbered from 1, as the sample's are
  target: label
  kind: multiclass
  metric: accuracy
  images: {channels: 1}
model: {name: resnet18}
train: {image_size: 64, batch_size: 256, lr: 1.0e-3}
augment:
  transforms:
    - {name: ShiftScaleRotate, args: {rotate_limit: 12, p: 0.8}}
predict: {tta: none} # a mirrored digit is another one, or none
