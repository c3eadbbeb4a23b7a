# Imagenette (Jeremy Howard, fast.ai) from random weights, sized for two cores.
name: imagenette-cpu
recipe: image
data:
  source: https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-160.tgz#md5=e793b78cc4c9e9a4ccc0c1155377a412
model: {name: resnet18, pretrained: false}
train:
  epochs: 8
  batch_size: 64
  lr: 3e-3
  weight_decay: 0.05
  image_size: 64
  label_smoothing: 0.1
gate: {metric: accuracy, min: 0.70}
