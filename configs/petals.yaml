# Petals to the Metal: 104 kinds of flower. There is no table: the labels are inside the TFRecords.
# The folders are as competitors' notebooks read them. The competition's own files were not at hand.
extends: base
task:
  competition: tpu-getting-started
  # Folds are cut from both train/ and val/. The sizes 192, 331 and 512 are laid out alike.
  train: tfrecords-jpeg-224x224
  test_images: tfrecords-jpeg-224x224/test
  id: id
  target: class
  kind: multiclass
  metric: f1
model: {name: convnext_tiny}
train: {epochs: 15, image_size: 224, lr: 1.0e-4, label_smoothing: 0.1}
predict: {tta: hflip}
