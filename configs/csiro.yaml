# CSIRO Image2Biomass: five weights of pasture from 357 photos that are twice as wide as they are high.
extends: base
task:
  competition: csiro-biomass
  train: train.csv
  test: test.csv
  train_images: train
  test_images: test
  id: image_path
  long: target_name # both tables have a row for each photo and weight
  target: target
  kind: regression
  metric:
    name: r2
    args: {weights: {Dry_Clover_g: 0.1, Dry_Dead_g: 0.1, Dry_Green_g: 0.1, GDM_g: 0.2, Dry_Total_g: 0.5}}
model: {name: convnext_small}
train:
  epochs: 40
  batch_size: 16
  image_size: [384, 768]
  lr: 1.0e-4
  loss: huber
  # Auxiliary: measured only for the training photos.
  heads:
    Pre_GSHH_NDVI: {kind: regression, weight: 0.2}
    Height_Ave_cm: {kind: regression, weight: 0.2}
augment:
  transforms: [HorizontalFlip, VerticalFlip, RandomBrightnessContrast] # a crop would lose biomass
kaggle: {code_competition: true, hidden_images: 800}
