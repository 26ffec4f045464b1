# RSNA 2022 screening mammography: 54,706 views of 11,913 patients, scored and submitted by breast.
extends: base
task:
  competition: rsna-breast-cancer-detection
  train: train.csv
  test: test.csv
  train_images: train_images
  test_images: test_images
  id: image_id
  target: cancer
  group: patient_id
  answer: [patient_id, laterality] # the mean over a breast's views
  kind: binary
  # This score is highest for answers of 0 and 1, so a threshold is tuned.
  metric: {name: probabilistic_f1, args: {needs_decisions: true}}
model: {name: convnext_tiny}
train:
  epochs: 5
  batch_size: 64
  image_size: [1024, 512]
  resize: squash
  lr: 1.0e-4
  class_weights: {1: 5}
  heads: {biopsy: {kind: binary, weight: 0.2}} # auxiliary
augment:
  transforms: [HorizontalFlip, ShiftScaleRotate, RandomBrightnessContrast]
predict: {tta: hflip}
kaggle: {code_competition: true, hidden_images: 32000}
