#!/bin/bash
#PBS -N RUN.train.be75
#PBS -A my-project
#PBS -q prod
#PBS -l select=2:ncpus=32:mpiprocs=1:ngpus=4
#PBS -l place=scatter
#PBS -l walltime=02:00:00
#PBS -r y
#PBS -j oe
#PBS -o pbs.log
#PBS -l filesystems=home:eagle

cd /eagle/my-project/trainway/runs/RUN/train || exit
exec >>runner.log 2>&1
set -eo pipefail
# shellcheck source=/dev/null
type module >/dev/null 2>&1 || { set +e; source /etc/profile; set -e; }
module load mpich
ulimit -c 0
cd /eagle/my-project/trainway/runs/RUN/train

TRAINWAY_JOB_ID="$PBS_JOBID"
TRAINWAY_FIRST_HOST=$(sed -n 1p "$PBS_NODEFILE")
export TRAINWAY_JOB_ID TRAINWAY_FIRST_HOST
cat "$PBS_NODEFILE" >hosts
export OMP_NUM_THREADS=8
export MKL_NUM_THREADS=8
export OPENBLAS_NUM_THREADS=8
export TORCH_DEVICE=cuda
export PYTHONUNBUFFERED=1
export PYTHONPATH=/eagle/my-project/trainway/code/LIBRARY"${PYTHONPATH:+:$PYTHONPATH}"
export PATH=/soft/frameworks/bin"${PATH:+:$PATH}"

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
export XDG_CACHE_HOME=${XDG_CACHE_HOME:-/eagle/my-project/trainway/cache/tools}
export MPLCONFIGDIR=${MPLCONFIGDIR:-/eagle/my-project/trainway/cache/tools/config}
export WANDB_CONFIG_DIR=${WANDB_CONFIG_DIR:-/eagle/my-project/trainway/cache/tools/config}
export WANDB_DATA_DIR=${WANDB_DATA_DIR:-/eagle/my-project/trainway/cache/tools/config}
export KERAS_HOME=${KERAS_HOME:-/eagle/my-project/trainway/cache/tools/config}
export TRITON_HOME=${TRITON_HOME:-/eagle/my-project/trainway/cache/tools/triton}
export TRITON_CACHE_DIR=${TRITON_CACHE_DIR:-/eagle/my-project/trainway/cache/tools/triton}
export CUDA_CACHE_PATH=${CUDA_CACHE_PATH:-/eagle/my-project/trainway/cache/tools/cuda}
export PYTHONDONTWRITEBYTECODE=${PYTHONDONTWRITEBYTECODE:-1}

# The runner watches the ranks, restarts them, and has them save before the time limit.
# It starts: mpiexec -n 2 -hostfile hosts /soft/frameworks/bin/python -m trainway.runtime.node_rank /soft/frameworks/bin/python -m trainway.runtime.fast_start accelerate.commands.launch --config_file=accelerate.json --num_machines=2 --num_processes=8 --main_process_port=FREE_PORT '--main_process_ip=$TRAINWAY_FIRST_HOST' '--machine_rank={node}' --same_network --rdzv_backend=static --multi_gpu -m trainway.runtime.rank
exec /soft/frameworks/bin/python -m trainway.runtime.runner . "$SECONDS"
