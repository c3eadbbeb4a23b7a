# A Slurm cluster of GPU nodes, reached from a laptop, whose jobs run in containers.
# Copy it to ~/.trainway/targets/gpu.yaml, and run:
#   trainway train imagenette --target gpu --set compute.nodes=2 --set environment.image=IMAGE
kind: slurm
ssh: login.cluster.example          # any name from ~/.ssh/config; leave it out on the login node
storage: /scratch/my-project/trainway
partition: gpu                      # unless a spec has compute.queue
account: my-project
gpus_per_node: 8                    # one rank for each
cpus_per_node: 96                   # a job with one GPU asks for an eighth of these,
memory: 960G                        # and of this; `sinfo -o '%c %m'` shows both
# exclusive: true                   # where the site hands out only whole nodes
container: pyxis                    # or apptainer
mounts: [/datasets:/datasets:ro]
local_disk: /tmp                    # the shards are read from here
env:
  NCCL_SOCKET_IFNAME: ib0           # the network that ranks meet on
  GLOO_SOCKET_IFNAME: ib0
  NCCL_IB_HCA: mlx5                 # the adapters that carry the gradients
  NCCL_DEBUG: WARN
