# Five classes of cassava leaf disease, from 21,397 photos with noisy labels.
extends: base
task:
  competition: cassava-leaf-disease-classification
  train: train.csv
  sample_submission: sample_submission.csv
  train_images: train_images
  test_images: test_images
  id: image_id
  target: label
  classes: [0, 1, 2, 3, 4]
  kind: multiclass
  metric: accuracy
model: {name: resnext50_32x4d}
train: {image_size: 512, label_smoothing: 0.1}
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.08, 1.0]}}
    - Transpose
    - HorizontalFlip
    - VerticalFlip
    - ShiftScaleRotate
    - HueSaturationValue
    - RandomBrightnessContrast
    - name: CoarseDropout
      args: {num_holes_range: [1, 8], hole_height_range: [0.02, 0.1], hole_width_range: [0.02, 0.1]}
kaggle: {code_competition: true, hidden_images: 15000}
