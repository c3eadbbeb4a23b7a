#!/bin/bash
#SBATCH --job-name=RUN.train.7639
#SBATCH --account=my-project
#SBATCH --partition=cn
#SBATCH --qos=my-project
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=128
#SBATCH --cpus-per-task=2
#SBATCH --time=02:00:00
#SBATCH --output=/lustre/my-project/trainway/runs/RUN/train/runner.log
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append

cd /lustre/my-project/trainway/runs/RUN/train || exit
set -eo pipefail
# shellcheck source=/dev/null
type module >/dev/null 2>&1 || { set +e; source /etc/profile; set -e; }
module purge
module load anaconda3

TRAINWAY_JOB_ID="$SLURM_JOB_ID"
TRAINWAY_FIRST_HOST=$(hostname)
export TRAINWAY_JOB_ID TRAINWAY_FIRST_HOST
export OMP_NUM_THREADS=2
export MKL_NUM_THREADS=2
export OPENBLAS_NUM_THREADS=2
export TORCH_DEVICE=cpu
export PYTHONUNBUFFERED=1
export ACCELERATE_USE_CPU=true
export OMPI_MCA_pml=ucx
export UCX_NET_DEVICES=mlx5_0:1
export UCX_TLS=rc,sm,self
export TORCH_BACKEND=mpi
export PYTHONPATH=/lustre/my-project/trainway/code/LIBRARY"${PYTHONPATH:+:$PYTHONPATH}"
export PATH=/ENVIRONMENT/bin"${PATH:+:$PATH}"
export LD_LIBRARY_PATH=/ENVIRONMENT/lib"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"

# Caches go to the storage, but your logins and earlier downloads are still found.
[ ! -e ~/.config/wandb/settings ] || export WANDB_CONFIG_DIR=${WANDB_CONFIG_DIR:-~/.config/wandb}
[ ! -d ~/.keras ] || export KERAS_HOME=${KERAS_HOME:-~/.keras}
if [ -z "${XDG_CACHE_HOME:-}" ]; then
    if [ -d ~/.cache/huggingface/hub ] || [ -d ~/.cache/huggingface/datasets ]; then
        export HF_HOME=${HF_HOME:-~/.cache/huggingface}
    elif [ -z "${HF_HOME:-}" ] && [ -e ~/.cache/huggingface/token ]; then
        export HF_TOKEN_PATH=${HF_TOKEN_PATH:-~/.cache/huggingface/token}
    fi
    [ ! -d ~/.cache/torch/hub ] || export TORCH_HOME=${TORCH_HOME:-~/.cache/torch}
fi
export XDG_CACHE_HOME=${XDG_CACHE_HOME:-/lustre/my-project/trainway/cache/tools}
export MPLCONFIGDIR=${MPLCONFIGDIR:-/lustre/my-project/trainway/cache/tools/config}
export WANDB_CONFIG_DIR=${WANDB_CONFIG_DIR:-/lustre/my-project/trainway/cache/tools/config}
export WANDB_DATA_DIR=${WANDB_DATA_DIR:-/lustre/my-project/trainway/cache/tools/config}
export KERAS_HOME=${KERAS_HOME:-/lustre/my-project/trainway/cache/tools/config}
export TRITON_HOME=${TRITON_HOME:-/lustre/my-project/trainway/cache/tools/triton}
export TRITON_CACHE_DIR=${TRITON_CACHE_DIR:-/lustre/my-project/trainway/cache/tools/triton}
export CUDA_CACHE_PATH=${CUDA_CACHE_PATH:-/lustre/my-project/trainway/cache/tools/cuda}
export PYTHONDONTWRITEBYTECODE=${PYTHONDONTWRITEBYTECODE:-1}

# The runner watches the ranks, restarts them, and has them save before the time limit.
# It starts: srun --nodes=2 --ntasks=256 --ntasks-per-node=128 --cpus-per-task=2 --kill-on-bad-exit=1 --export=ALL --mpi=pmix /ENVIRONMENT/bin/python -m trainway.runtime.rank
exec /ENVIRONMENT/bin/python -m trainway.runtime.runner . "$SECONDS"
