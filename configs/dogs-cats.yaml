# Dogs vs. Cats Redux: 25,000 photos whose label is in their name, as in train/dog.17.jpg.
# The layout follows the competition's description. Its files were not at hand.
extends: base
task:
  competition: dogs-vs-cats-redux-kernels-edition
  id: id
  pattern: '(?P<label>cat|dog)\.\d+'
  target: label
  classes: [cat, dog] # the submission is the probability of a dog
  kind: binary
  metric: log_loss
model: {name: convnext_small}
train: {epochs: 3, image_size: 224, lr: 5.0e-5, warmup_epochs: 0.5}
predict: {tta: hflip}
