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
  images: {files: "{case}/{slice}.png", neighbours: 2, channels: 5, dtype: uint16, scale: image}
  metric: {name: dice, args: {by: volume}}
model:
  name: resnet18.a1_in1k
  args: {out_indices: [0, 1, 2, 3]}
  decoder: {name: unet, args: {width: 12}}
train: {image_size: [80, 64], epochs: 12, batch_size: 16, lr: 3.0e-3}
augment:
  transforms:
    - {name: ShiftScaleRotate, args: {rotate_limit: 10, scale_limit: 0.1, shift_limit: 0.05}}
    - RandomBrightnessContrast
predict: {tta: none}
device: {compile: false} # the trial alone would take a tenth of the run
