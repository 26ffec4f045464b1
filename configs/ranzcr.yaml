# RANZCR CLiP: eleven findings about catheters and tubes, in 30,083 chest X-rays of 3,255 patients.
extends: base
task:
  competition: ranzcr-clip-catheter-line-classification
  train: train.csv
  sample_submission: sample_submission.csv
  train_images: train
  test_images: test
  id: StudyInstanceUID
  target:
    - ETT - Abnormal
    - ETT - Borderline
    - ETT - Normal
    - NGT - Abnormal
    - NGT - Borderline
    - NGT - Incompletely Imaged
    - NGT - Normal
    - CVC - Abnormal
    - CVC - Borderline
    - CVC - Normal
    - Swan Ganz Catheter Present
  group: PatientID
  kind: multilabel
  metric: auc
model: {name: resnext50_32x4d}
train: {image_size: 512}
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.85, 1.0]}} # a harder crop would cut off a line's tip
    - HorizontalFlip
    - {name: ShiftScaleRotate, args: {rotate_limit: 15}}
    - RandomBrightnessContrast
predict: {tta: hflip}
kaggle: {code_competition: true}
