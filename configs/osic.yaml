# OSIC: a patient's lung capacity (FVC) in later weeks, and how sure that is, from one CT scan and the first visit.
# The score here is over all visits after the first. Kaggle's is over the last three, which are harder.
extends: base
task:
  competition: osic-pulmonary-fibrosis-progression
  train: train.csv
  test: test.csv
  train_images: train
  test_images: test
  id: visit
  target: change # in FVC since the first visit, which scores the same as the FVC itself
  group: Patient
  kind: uncertain
  metric: {name: laplace, args: {min_sigma: 70, max_error: 1000}}
  hooks: {tables: osic.py:visits, submission: osic.py:every_week}
  images: {files: "{Patient}", items: 16, middle: 0.8, channels: 1, dtype: int16, scale: [-1000, 400]}
model:
  name: resnet18
  items: attention
  dropout: 0.3
  metadata: [weeks_since, first_fvc]
train: {epochs: 3, image_size: 192, resize: squash, batch_size: 32, lr: 2.0e-5, head_lr: 1.0e-3} # 176 scans are soon memorised
augment:
  transforms: [HorizontalFlip, {name: ShiftScaleRotate, args: {rotate_limit: 10, border_mode: 1}}]
predict: {tta: hflip}
kaggle: {code_competition: true, rerun_hours: 4, hidden_images: 1200}
