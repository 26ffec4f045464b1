# First place in cassava, part 2 of 3: ViT-B/16 at 384 px, with a loss that forgives noisy labels.
extends: cassava
model: {name: vit_base_patch16_384}
train:
  image_size: 384
  batch_size: 64
  accumulate: 2
  lr: 1.0e-4
  clip_norm: 1
  loss: {name: bi_tempered, args: {t1: 0.8, t2: 1.4}}
  label_smoothing: 0.06
  refit: true
predict: {tta: hflip, scales: [0.9], crops: five}
