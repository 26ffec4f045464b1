# Plant Pathology 2020: four classes of apple leaf, one-hot in the table and submitted as probabilities.
extends: base
task:
  competition: plant-pathology-2020-fgvc7
  train: train.csv
  sample_submission: sample_submission.csv
  train_images: images
  test_images: images
  id: image_id
  target: [healthy, multiple_diseases, rust, scab]
  kind: multiclass
  metric: auc
model: {name: resnext50_32x4d}
train: {epochs: 20, batch_size: 64, image_size: 512} # only 1,821 photos
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.5, 1.0]}}
    - HorizontalFlip
    - VerticalFlip
    - ShiftScaleRotate
    - RandomBrightnessContrast
