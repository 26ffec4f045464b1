# SIIM-ISIC 2020: 584 melanomas among 33,126 photos of 2,056 patients.
extends: base
task:
  competition: siim-isic-melanoma-classification
  train: train.csv
  test: test.csv
  sample_submission: sample_submission.csv
  train_images: jpeg/train
  test_images: jpeg/test
  id: image_name
  target: target
  group: patient_id
  kind: binary
  metric: auc
  # The organisers' 2020_Challenge_duplicates.csv is not in the download. It is used if it is beside train.csv.
  duplicates: "*duplicates.csv"
model: {name: tf_efficientnet_b4}
train: {image_size: 384, label_smoothing: 0.05}
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.5, 1.0]}}
    - Transpose
    - HorizontalFlip
    - VerticalFlip
    - ShiftScaleRotate
    - HueSaturationValue
    - RandomBrightnessContrast
    - CoarseDropout
predict: {tta: dihedral}
