# HMS: the shares of experts' votes for six kinds of brain activity, from ten minutes of an EEG's spectrogram.
# The layout is from memory.
extends: base
task:
  competition: hms-harmful-brain-activity-classification
  train: train.csv
  test: test.csv
  train_images: train_spectrograms
  test_images: test_spectrograms
  id: eeg_id
  target: [seizure_vote, lpd_vote, gpd_vote, lrda_vote, grda_vote, other_vote]
  group: patient_id
  kind: soft
  metric: kl_divergence
  hooks: {tables: hms.py:recordings, pixels: hms.py:spectrogram}
  images: {files: "{spectrogram_id}.parquet", channels: 1, dtype: float16, scale: image}
model: {name: efficientnet_b0}
train: {epochs: 5, image_size: [288, 400], resize: squash, lr: 1.0e-3, mixup: 1.0}
augment:
  transforms: [VerticalFlip, CoarseDropout] # time runs down, and the bands across
predict: {tta: none}
kaggle: {code_competition: true, hidden_images: 2700}
