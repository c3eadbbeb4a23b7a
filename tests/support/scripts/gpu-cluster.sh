#!/bin/bash
#SBATCH --job-name=RUN.train.93e0
#SBATCH --account=my-project
#SBATCH --partition=gpu
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=96
#SBATCH --gres=gpu:8
#SBATCH --mem=983040M
#SBATCH --time=02:00:00
#SBATCH --output=/scratch/my-project/trainway/runs/RUN/train/runner.log
#SBATCH --requeue
#SBATCH --open-mode=append

cd /scratch/my-project/trainway/runs/RUN/train || exit
set -eo pipefail

TRAINWAY_JOB_ID="$SLURM_JOB_ID"
TRAINWAY_FIRST_HOST=$(hostname)
export TRAINWAY_JOB_ID TRAINWAY_FIRST_HOST
export OMP_NUM_THREADS=12
export MKL_NUM_THREADS=12
export OPENBLAS_NUM_THREADS=12
export TORCH_DEVICE=cuda
export PYTHONUNBUFFERED=1
export NCCL_SOCKET_IFNAME=ib0
export GLOO_SOCKET_IFNAME=ib0
export NCCL_IB_HCA=mlx5
export NCCL_DEBUG=WARN
export PYTHONPATH=/scratch/my-project/trainway/code/LIBRARY"${PYTHONPATH:+:$PYTHONPATH}"

# Caches go to the storage, but your logins and earlier downloads are still found.
token=${HF_TOKEN_PATH:-${HF_HOME:-${XDG_CACHE_HOME:-~/.cache}/huggingface}/token}
set +x  # or a tracing shell would print the token
[ ! -r "$token" ] || export HF_TOKEN="${HF_TOKEN:-$(<"$token")}"
export XDG_CACHE_HOME=/scratch/my-project/trainway/cache/tools
export MPLCONFIGDIR=/scratch/my-project/trainway/cache/tools/config
export WANDB_CONFIG_DIR=/scratch/my-project/trainway/cache/tools/config
export WANDB_DATA_DIR=/scratch/my-project/trainway/cache/tools/config
export KERAS_HOME=/scratch/my-project/trainway/cache/tools/config
export TRITON_HOME=/scratch/my-project/trainway/cache/tools/triton
export TRITON_CACHE_DIR=/scratch/my-project/trainway/cache/tools/triton
export CUDA_CACHE_PATH=/scratch/my-project/trainway/cache/tools/cuda
export PYTHONDONTWRITEBYTECODE=1
export ENROOT_CACHE_PATH=/scratch/my-project/trainway/cache/tools/containers

# The runner watches the ranks, restarts them, and has them save before the time limit.
# It starts: srun --nodes=2 --ntasks=2 --ntasks-per-node=1 --cpus-per-task=96 --kill-on-bad-exit=1 --export=ALL '--container-image=nvcr.io#nvidia/pytorch:26.10-py3' --container-mounts=/scratch/my-project/trainway:/scratch/my-project/trainway,/datasets:/datasets:ro,/tmp:/tmp --container-workdir=/scratch/my-project/trainway/runs/RUN/train --container-env=PYTHONPATH --no-container-remap-root --no-container-mount-home python3 -m trainway.runtime.node_rank python3 -m trainway.runtime.fast_start torch.distributed.run --nnodes=2 --nproc-per-node=8 --rdzv-backend=static '--rdzv-endpoint=$TRAINWAY_FIRST_HOST:FREE_PORT' --rdzv-id=RUN-train-1 '--node-rank={node}' -m trainway.runtime.rank
exec python3 -m trainway.runtime.runner . "$SECONDS"
