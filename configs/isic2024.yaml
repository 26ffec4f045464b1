# ISIC 2024: skin cancer in 401,059 small crops of whole-body photos, as JPEG bytes in HDF5. One in 1,000 is malignant.
extends: base
task:
  competition: isic-2024-challenge
  train: train-metadata.csv
  test: test-metadata.csv
  train_images: train-image.hdf5
  test_images: test-image.hdf5
  id: isic_id
  target: target
  group: patient_id
  kind: binary
  metric: partial_auc # above a true positive rate of 80%, so at most 0.2
model:
  name: efficientnet_b0
  metadata: [age_approx, sex, anatom_site_general, clin_size_long_diam_mm, tbp_lv_H, tbp_lv_deltaLBnorm]
train: {epochs: 3, image_size: 128, batch_size: 256, lr: 1.0e-4, warmup_epochs: 0.2, positive_share: 0.05}
augment:
  transforms: [Transpose, HorizontalFlip, VerticalFlip, ShiftScaleRotate, HueSaturationValue, RandomBrightnessContrast]
kaggle: {code_competition: true, rerun_hours: 12, hidden_images: 500000}
