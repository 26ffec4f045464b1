# RSNA 2019: five kinds of intracranial haemorrhage, and "any", in 750,000 CT slices.
extends: base
task:
  competition: rsna-intracranial-hemorrhage-detection
  # The tables and folders (stage_2_train.csv and so on) are inferred, at the root or in its only folder.
  id: ID # a row for each slice and label: ID_000012eaf_epidural
  target: Label
  group: dicom:PatientID
  kind: multilabel
  metric: {name: log_loss, args: {weights: {any: 2}}}
  images:
    windows: [[40, 80], [80, 200], [40, 380]] # brain, subdural and soft tissue, as the three channels
  on_missing: skip # one slice is corrupt
model: {name: resnext50_32x4d}
train: {epochs: 3, batch_size: 256, image_size: 256, warmup_epochs: 0.2}
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.7, 1.0]}}
    - HorizontalFlip
    - {name: ShiftScaleRotate, args: {rotate_limit: 20}}
predict: {tta: hflip}
