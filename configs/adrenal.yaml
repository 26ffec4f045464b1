# Is there a mass in this adrenal gland? AdrenalMNIST3D of MedMNIST, by Yang and others (CC BY 4.0): shapes
# in 64 x 64 x 64 voxels, an .npz each. Lay them out as the keys below say, and point task.root at them.
task:
  root: ../shared/data/adrenal
  train: train.csv
  train_images: train
  test_images: test
  id: id
  target: mass
  kind: binary
  metric: auc
  hooks: {pixels: adrenal.py:thickness}
  images:
    axes: [item, y, x]
    channels: 1
    middle: 0.75 # with the hook's crop, this holds nearly all of every gland
    items: 16
    scale: train
shards: {size: 24}
model:
  name: resnet10t
  args: {stem_type: deep, stem_width: 8, channels: [16, 32, 48, 64]}
  items: 3d
  pooling: gem
  pretrained: false
train: {image_size: 24, epochs: 25, batch_size: 32, lr: 3.0e-3, weight_decay: 0.05, seeds: [0, 1]}
augment:
  transforms:
    - HorizontalFlip
    - VerticalFlip
    - ItemFlip
    - {name: ShiftScaleRotate, args: {rotate_limit: 15, scale_limit: 0.05, shift_limit: 0.08}}
predict: {tta: flips}
