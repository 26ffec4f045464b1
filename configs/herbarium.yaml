# Herbarium 2022: 15,501 species on 840,000 sheets, with labels in COCO-style JSON.
# The layout follows the competition's description. Its files were not at hand.
extends: base
task:
  competition: herbarium-2022-fgvc9
  train: train_metadata.json
  test: test_metadata.json
  train_images: train_images
  test_images: test_images
  id: image_id
  images: {files: "{file_name}"}
  target: category_id
  kind: multiclass
  metric: f1
model: {name: convnext_small}
train:
  epochs: 12
  batch_size: 256
  image_size: 320
  label_smoothing: 0.1
  heads: {genus_id: {kind: multiclass, weight: 0.3}} # auxiliary
predict: {tta: hflip}
