# Severstal: four kinds of defect on steel strips of 256 x 1,600. Only defects have a row in train.csv, and
# the submission has a row for each ImageId_ClassId. The layout is from memory.
extends: base
task:
  competition: severstal-steel-defect-detection
  train: train.csv
  train_images: train_images
  test_images: test_images
  id: ImageId
  long: ClassId
  target: EncodedPixels
  classes: [1, 2, 3, 4]
  kind: segmentation
  masks: {order: columns, unlisted: empty}
  metric: dice
shards: {size: 256}
model: {name: resnet34.a1_in1k, decoder: fpn, presence: true}
train: {image_size: [256, 1600], epochs: 30, batch_size: 32}
augment:
  transforms: [HorizontalFlip, VerticalFlip, RandomBrightnessContrast]
kaggle: {code_competition: true, rerun_hours: 1}
