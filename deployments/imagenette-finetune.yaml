# Fine-tunes an ImageNet model on Imagenette (Jeremy Howard, fast.ai). Imagenette is a part of
# ImageNet, so these weights have seen its photographs: the score says nothing about new data.
name: imagenette-finetune
recipe: image
data:
  source: https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-160.tgz#md5=e793b78cc4c9e9a4ccc0c1155377a412
model: {name: resnet18.a1_in1k, pretrained: true, freeze_backbone: true}
train:
  epochs: 2
  batch_size: 64
  lr: 1e-2
  image_size: 192
  augment: {crop_min_scale: 0.6}
gate: {metric: accuracy, min: 0.95}
