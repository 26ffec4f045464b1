# RSNA 2024 lumbar spine: three grades of five conditions at five levels, from three MR series a study.
extends: base
task:
  competition: rsna-2024-lumbar-spine-degenerative-classification
  train: train.csv
  test: test_series_descriptions.csv
  train_images: train_images
  test_images: test_images
  id: study_id
  heads: {"*_l?_??": null} # 25 columns, with gaps
  classes: [Normal/Mild, Moderate, Severe]
  metric:
    name: grouped_log_loss
    args: {weights: {Moderate: 2, Severe: 4}, groups: [spinal, foraminal, subarticular], any_of: spinal}
  hooks: {tables: rsna_lumbar.py:with_series}
  images:
    files: "{study_id}/{{t1},{t2},{axial}}"
    items: 10 # of each series
    channels: 1
    dtype: float16
    scale: image # MR has no units
model: {name: efficientnet_b0, items: lstm}
train: {epochs: 20, image_size: 320, resize: pad, batch_size: 16, class_weights: {Moderate: 2, Severe: 4}}
augment:
  transforms: # a flip would swap left and right
    - {name: ShiftScaleRotate, args: {rotate_limit: 10}}
    - RandomBrightnessContrast
predict: {tta: none}
kaggle: {code_competition: true, hidden_images: 500}
