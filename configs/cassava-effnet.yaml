# First place in cassava, part 3 of 3: EfficientNet-B4 with focal loss.
extends: cassava
model: {name: tf_efficientnet_b4.ns_jft_in1k, dropout: 0.4}
train: {epochs: 14, batch_size: 64, loss: focal, refit: true}
predict: {tta: hflip, scales: [0.9], crops: five}
