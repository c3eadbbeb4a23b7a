# A large Slurm cluster of CPU nodes, used from its login node, with MPI over InfiniBand.
# The spec names a conda file, such as cpu-environment.yml beside this one:
#   trainway train SPEC --target cpu --set environment.conda=cpu-environment.yml --set compute.backend=mpi
kind: slurm
storage: /lustre/my-project/trainway
partition: cn
account: my-project
qos: my-project
exclusive: true
cpus_per_node: 256
processes_per_node: 128             # train.batch_size must give each of them some samples
threads: 2
launcher: srun                      # one rank for each task
mpi: pmix                           # srun --mpi=pmix
module_purge: true
modules: [anaconda3]                # it brings `conda`; nothing is activated
build: job                          # this site forbids builds on the login node
env:
  OMPI_MCA_pml: ucx
  UCX_NET_DEVICES: mlx5_0:1         # `ucx_info -d` lists them
  UCX_TLS: rc,sm,self
