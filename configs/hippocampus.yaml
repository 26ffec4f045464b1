# The front and the back of the hippocampus, in MR scans that are cut into 16-bit slices and laid out like
# UW-Madison's. From the Medical Segmentation Decathlon (CC BY-SA 4.0). Sized for a CPU.
task:
  root: ../shared/data/hippocampus
  train: train.csv
  train_images: train
  test_images: test
  id: id
  long: class
  target: segmentation
  pattern: (?P<case>case\d+)_(?P<slice>slice_\d+)
  group: case
  kind: segmentation
  masks: {order: rows}
  images: {files: "{case}/{slice}.png", neighbours: 4, channels: 9, dtype: uint16, scale: image}
  metric: {name: dice, args: {by: volume}}
folds: {count: 10} # so that one fold learns from 90% of the scans
model:
  name: resnet18.a1_in1k
  args: {out_indices: [0, 1, 2, 3]}
  decoder: {name: unet, args: {stride: 2}} # half of the input's size is the slices' own
train:
  image_size: [96, 64]
  epochs: 20
  batch_size: 16
  lr: 3.0e-3
  # The score is by scan, so a slice with a few pixels of a class should not weigh as much as a full one.
  loss: {name: bce+dice, args: {smooth: 300}}
augment:
  transforms: # no flips: every scan lies the same way
    - {name: ShiftScaleRotate, args: {rotate_limit: 10, scale_limit: 0.1, shift_limit: 0.05, p: 0.7}}
    - RandomBrightnessContrast
predict: {tta: none}
