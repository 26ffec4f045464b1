# UW-Madison GI tract: the stomach and the bowels in 16-bit MR slices, with a row for each slice and class.
# The layout has not been checked against the competition's files.
# The metric follows the competition's description, and not its code.
extends: base
task:
  competition: uw-madison-gi-tract-image-segmentation
  train: train.csv
  train_images: train
  test_images: test # only the rerun has it
  id: id
  long: class
  target: segmentation
  classes: [large_bowel, small_bowel, stomach]
  pattern: (?P<case>case\d+)_(?P<day>day\d+)_(?P<slice>slice_\d+)
  group: case
  kind: segmentation
  masks: {order: rows}
  images:
    {files: "{case}/{case}_{day}/scans/{slice}_*.png", neighbours: 2, channels: 5, dtype: uint16, scale: image}
  metric: dice_hausdorff
model: {name: efficientnet_b3, decoder: unet}
train: {image_size: 320, resize: pad, epochs: 15, lr: 1.0e-3}
augment:
  transforms:
    - {name: ShiftScaleRotate, args: {rotate_limit: 15, scale_limit: 0.15}}
    - HorizontalFlip
    - RandomBrightnessContrast
predict: {tta: hflip}
kaggle: {code_competition: true, rerun_hours: 9}
