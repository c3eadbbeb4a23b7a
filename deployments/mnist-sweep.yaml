# A search around the preset mnist (Yann LeCun and Corinna Cortes): `trainway sweep mnist-sweep`.
name: mnist
recipe: image
data:
  source:
    - https://ossci-datasets.s3.amazonaws.com/mnist/train-images-idx3-ubyte.gz#md5=f68b3c2dcbeaaa9fbdd348bbdeb94873
    - https://ossci-datasets.s3.amazonaws.com/mnist/train-labels-idx1-ubyte.gz#md5=d53e105ee54ea40749a09fcbcd1e9432
    - https://ossci-datasets.s3.amazonaws.com/mnist/t10k-images-idx3-ubyte.gz#md5=9fb629c4189551a2d022fa330f9573f3
    - https://ossci-datasets.s3.amazonaws.com/mnist/t10k-labels-idx1-ubyte.gz#md5=ec29112dd5afa0611ce80d1b7f02629c
model: {name: small-cnn}
train:
  epochs: 3
  batch_size: 128
  lr: 5e-3
  image_size: 28
  augment: false
gate: {metric: accuracy, min: 0.99}
sweep:
  search: random
  trials: 12
  space:
    train.lr: {min: 1e-4, max: 3e-2, log: true}
    train.weight_decay: {min: 1e-3, max: 0.3, log: true}
    train.batch_size: [64, 128, 256]
