# PetFinder Pawpularity: the appeal of 9,912 photos of pets, from 1 to 100.
extends: base
task:
  competition: petfinder-pawpularity-score
  train: train.csv
  train_images: train
  test_images: test
  id: Id
  target: Pawpularity
  group: null # the column "Group" says whether a photo shows several pets
  kind: regression
  bounds: [0, 100] # learned as a share of this range, by cross-entropy
  metric: rmse
model: {name: swin_base_patch4_window7_224}
train: {epochs: 5, batch_size: 64, image_size: 224, lr: 2.0e-5, mixup: 0.5, mix_probability: 0.5}
predict: {tta: hflip}
kaggle: {code_competition: true, hidden_images: 6800}
