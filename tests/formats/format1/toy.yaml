name: toy
task:
  root: competition
  train: train.csv
  sample_submission: sample_submission.csv
  train_images: train_images
  test_images: test_images
  id: image_id
  target: label
  kind: multiclass
  metric: log_loss
folds:
  count: 2
model:
  name: net.py:net
train:
  epochs: 2
  batch_size: 4
  image_size: 8
  lr: 0.05
  ema: 0.5
device:
  kind: cpu
paths:
  data: data
  submissions: submissions
loader:
  workers: 0
