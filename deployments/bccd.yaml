# Finds three kinds of blood cell in BCCD (cosmicad, akshaylamba and shenggan), which has Pascal VOC's layout.
name: bccd
recipe: detection
data:
  source: https://github.com/Shenggan/BCCD_Dataset/archive/d272fb14cdff6e473fafeeeba32aba5f560e9e43.tar.gz
model: {name: mobilenetv3_large_100.ra_in1k}
train:
  epochs: 40
  batch_size: 4
  image_size: 320
  validate: false
gate: {metric: map_50, min: 0.8}
