# First place in melanoma: nine diagnoses, the 2019 data, and the patient's metadata. The winners took the
# mean of the ranks of this recipe with EfficientNet B3 to B7 and SE-ResNeXt101, at several sizes.
extends: melanoma
task:
  remap:
    diagnosis:
      seborrheic keratosis: BKL
      lichenoid keratosis: BKL
      solar lentigo: BKL
      lentigo NOS: BKL
      cafe-au-lait macule: unknown
      atypical melanocytic proliferation: unknown
  extra:
    # ISIC 2019, in the 2020 table's columns, as in the Kaggle dataset cdeotte/jpeg-isic2019-512x512.
    - root: ../isic2019 # beside the competition's folder
      train: train.csv
      train_images: train
      remap: {diagnosis: {MEL: melanoma, NV: nevus}, patient_id: {"-1": ""}}
folds: {hash_distance: 4, drop_duplicates: true}
model:
  name: tf_efficientnet_b4.ns_jft_in1k
  metadata: [sex, age_approx, anatom_site_general_challenge]
  dropout: 0.5
  dropout_samples: 5
train: {epochs: 15, batch_size: 64, image_size: 448, fine_label: diagnosis, label_smoothing: 0}
augment:
  transforms:
    - Transpose
    - HorizontalFlip
    - VerticalFlip
    - {name: ShiftScaleRotate, args: {shift_limit: 0.1, rotate_limit: 15, p: 0.85}}
    - {name: OneOf, args: {transforms: [MotionBlur, MedianBlur, GaussianBlur], p: 0.7}}
    - {name: OneOf, args: {transforms: [OpticalDistortion, GridDistortion], p: 0.7}}
    - {name: CLAHE, args: {p: 0.7}}
    - HueSaturationValue
    - {name: RandomBrightnessContrast, args: {p: 0.75}}
    - {name: CoarseDropout, args: {num_holes_range: [1, 1], hole_height_range: [0.3, 0.4], hole_width_range: [0.3, 0.4]}}
ensemble: {method: rank}
