# `make demo`: scikit-learn's handwritten digits (from the UCI Machine Learning Repository), which it
# writes to task.root as a small competition. A tiny network learns them from scratch on a CPU.
task:
  root: data/raw/digits
  train: train.csv
  sample_submission: sample_submission.csv
  train_images: train_images
  test_images: test_images
  id: image_id
  target: label
  kind: multiclass
  metric: accuracy
model: {name: test_resnet, pretrained: false}
train: {epochs: 6, batch_size: 64, image_size: 32, lr: 5.0e-3, label_smoothing: 0.1}
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.8, 1.0]}}
predict: {tta: none, scales: [1.0, 0.95, 0.9]} # A flipped digit is not the same digit.
