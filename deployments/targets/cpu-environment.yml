# For cpu-cluster.yaml. pip adds whatever else the recipe needs.
channels: [conda-forge]
dependencies:
  - python=3.11
  - nomkl                           # OpenBLAS, which suits AMD's processors
  - pytorch-cpu
  - torchvision
  - openmpi
  - ucx
  - mpi4py
  - pip
