# Bengali.AI: the three parts of a handwritten grapheme, from rows of pixels in Parquet files.
# The Parquet files' layout is from memory.
extends: base
task:
  competition: bengaliai-cv19
  train: train.csv
  test: test.csv
  train_images: train_image_data_*.parquet
  test_images: test_image_data_*.parquet
  id: image_id
  kind: multiclass
  heads: {grapheme_root: {weight: 2}, "*_diacritic": null}
  metric: recall
  images: {shape: [137, 236], channels: 1}
model: {name: seresnext50_32x4d, pooling: gem}
train:
  epochs: 30
  image_size: [128, 224]
  resize: squash
  lr: 1.0e-3
  cutmix: 1.0
  heads: {grapheme_root: {weight: 2}}
augment:
  transforms: # a mirrored letter is another letter
    - {name: ShiftScaleRotate, args: {rotate_limit: 10, border_mode: 1}}
predict: {tta: none}
kaggle: {code_competition: true, rerun_hours: 2, hidden_images: 200000}
