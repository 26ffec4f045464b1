# Plant Pathology 2021: any of six labels for each apple leaf, written as names with spaces between them.
extends: base
task:
  competition: plant-pathology-2021-fgvc8
  train: train.csv
  sample_submission: sample_submission.csv
  train_images: train_images
  test_images: test_images
  id: image
  target: labels
  kind: multilabel
  metric: {name: f1, args: {average: samples}}
  # The download lists no duplicates. A list beside train.csv is used, and folds.hash_distance=8 finds them.
  duplicates: "*duplicates.csv"
model: {name: resnext50_32x4d}
train: {image_size: 512}
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.5, 1.0]}}
    - HorizontalFlip
    - VerticalFlip
    - ShiftScaleRotate
    - RandomBrightnessContrast
kaggle: {code_competition: true, rerun_hours: 2}
