# RSNA-MICCAI 2021: MGMT methylation of a brain tumour, from four DICOM series of MR slices a patient.
# The layout is from memory.
extends: base
task:
  competition: rsna-miccai-brain-tumor-radiogenomic-classification
  train: train_labels.csv
  train_images: train
  test_images: test
  id: BraTS21ID
  target: MGMT_value
  kind: binary
  metric: auc
  images:
    files: "{BraTS21ID:05}/{FLAIR,T1w,T1wCE,T2w}"
    items: 12 # of each series
    middle: 0.8 # the rest is air
    channels: 1
    dtype: float16
    scale: image # MR has no units
model: {name: efficientnet_b0, items: lstm, dropout: 0.2}
train: {image_size: 192, resize: pad, batch_size: 16, lr: 1.0e-4}
augment:
  transforms:
    - HorizontalFlip
    - {name: ShiftScaleRotate, args: {rotate_limit: 15, border_mode: 1}}
    - RandomBrightnessContrast
predict: {tta: hflip}
kaggle: {code_competition: true, rerun_hours: 9}
