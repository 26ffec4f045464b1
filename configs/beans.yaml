# Bean leaves in three classes: the iBean set of the Makerere AI Lab (MIT licence), labelled by experts at
# Uganda's National Crops Resources Research Institute. https://github.com/AI-Lab-Makerere/ibean
# Lay the photos out as the keys below say, and point task.root at them.
name: beans-r18
task:
  root: ../shared/data/beans
  train: train.csv
  sample_submission: sample_submission.csv
  train_images: train_images
  test_images: test_images
  id: image_id
  target: label
  kind: multiclass
  metric: accuracy
folds: {count: 5, seed: 0}
model: {name: resnet18.a1_in1k, pretrained: true}
train: {epochs: 5, batch_size: 32, image_size: 128, lr: 1.0e-3}
