# Imagenette (Jeremy Howard, fast.ai) as its leaderboard has it: 128 pixels, five epochs, random weights.
name: imagenette-128
recipe: image
data:
  source: https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-160.tgz#md5=e793b78cc4c9e9a4ccc0c1155377a412
model: {name: resnet10t, pretrained: false, args: {act_layer: silu}}
train:
  epochs: 5
  batch_size: 64
  optimizer: muon
  lr: 1.5e-2
  weight_decay: 0.15
  schedule: linear
  warmup: 0.1
  image_size: 128
  progressive_sizes: [96, 128, 128]
  augment: {crop_min_scale: 0.5}
  label_smoothing: 0.1
  validate: false
compute: {processes_per_node: 1}
