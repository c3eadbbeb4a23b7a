# The demo: the 1,797 handwritten digits that scikit-learn ships. It needs no download.
name: digits
recipe: image
data:
  source: builtin://digits
model: {name: small-cnn}
train:
  epochs: 12
  batch_size: 64
  lr: 1e-2
  image_size: 8
  augment: false
compute: {device: cpu}
gate: {metric: accuracy, min: 0.97}
