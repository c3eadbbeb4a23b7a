# ResNet-RS50 on Imagenette (Jeremy Howard, fast.ai), from random weights. It wants a GPU.
name: imagenette
recipe: image
data:
  source: https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz#md5=3df6f0d01a2c9592104656642f5e78a3
model: {name: resnetrs50, pretrained: false}
train:
  epochs: 30
  batch_size: 64
  optimizer: adamw
  lr: 1e-3
  schedule: one-cycle
  image_size: 224
  label_smoothing: 0.1
  # One cycle gains most as it anneals, so patience must outlast the noisy middle.
  early_stopping: {metric: accuracy, patience: 10}
compute: {time_limit: "12:00:00"}
