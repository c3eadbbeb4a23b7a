# Horovod's last release, 0.28.1, was built against these.
channels: [conda-forge]
dependencies:
  - python=3.9
  - horovod=0.28.1=cpu_mpi_mpich*
  - pytorch=2.1=cpu*
  - tensorflow=2.15=cpu*
  - numpy<2
