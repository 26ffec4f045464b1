# The salt config at a size for a CPU, on 2,000 of the competition's images in its layout.
extends: salt
task: {competition: null, root: ../shared/data/salt}
model:
  name: resnet18.a1_in1k
  args: {out_indices: [0, 1, 2, 3]} # the last stage has most of the weights, and would see 4 x 4 places
  decoder: {name: unet, args: {width: 32, stride: 4, attention: null}}
train: {image_size: 128, progressive: [0.5, 0.75], epochs: 36, batch_size: 16, lr: 2.0e-3}
