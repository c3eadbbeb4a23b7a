# Labels each pixel of CamVid's street scenes (Brostow, Fauqueur and Cipolla) as one of 11 classes.
name: camvid
recipe: segmentation
data:
  source: FILL_IN  # a folder or an archive with images/SPLIT, masks/SPLIT and classes.txt
model: {name: mobilenetv3_large_100.ra_in1k}
train:
  epochs: 30
  batch_size: 4
  image_size: 240
  validate: false
gate: {metric: mean_iou, min: 0.45}
