# Chris Deotte's public melanoma baseline. Folds by patient already balance positives and patient sizes,
# as his "triple stratified" ones do.
extends: melanoma
folds: {drop_duplicates: true}
model: {name: tf_efficientnet_b6}
train: {epochs: 12, batch_size: 64, image_size: 384, label_smoothing: 0.05}
