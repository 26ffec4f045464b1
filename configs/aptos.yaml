# APTOS 2019: five grades of diabetic retinopathy in 3,662 photos of the fundus.
extends: base
task:
  competition: aptos2019-blindness-detection
  train: train.csv
  train_images: train_images
  test_images: test_images
  id: id_code
  target: diagnosis
  classes: [0, 1, 2, 3, 4]
  kind: ordinal # the cuts between grades are tuned inside the nested score
  metric: kappa
model: {name: tf_efficientnet_b4}
train: {epochs: 15, batch_size: 64, image_size: 384}
augment:
  transforms:
    - {name: RandomResizedCrop, args: {scale: [0.7, 1.0]}}
    - HorizontalFlip
    - VerticalFlip
    - {name: ShiftScaleRotate, args: {rotate_limit: 180}}
    - RandomBrightnessContrast
kaggle: {code_competition: true, hidden_images: 13000}
