# First place in cassava, part 1 of 3: ResNeXt50 at 512 px with cross-entropy. cassava-blend joins the parts.
extends: cassava
model: {name: resnext50_32x4d}
train: {epochs: 15, lr: 1.0e-4, schedule: plateau, label_smoothing: 0, refit: true}
predict: {tta: hflip, scales: [0.9], crops: five}
