#!/usr/bin/env bash
# Installs this checkout into .venv, with the pinned versions: scripts/install.sh [EXTRAS]
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3} extras=${1:+[$1]}

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Trainway needs Python 3.11 or newer: make PYTHON=python3.11")'
echo "Installing Trainway into .venv."
[ -x .venv/bin/python ] || "$python" -m venv .venv
# uv is several times quicker than pip, but does not read pip's setting for a site's own mirror.
[ -x .venv/bin/uv ] || .venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
if mirror=${PIP_INDEX_URL:-$(.venv/bin/python -m pip config get global.index-url 2>/dev/null)}; then
    export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$mirror}
fi
install=(.venv/bin/uv pip install --python .venv/bin/python --constraint constraints.txt)

# On Linux, the usual build of torch brings NVIDIA's libraries with it.
if [ "$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1 && [ ! -x .venv/bin/torchrun ] && [ "${TORCH:-cpu}" = cpu ]; then
    if UV_HTTP_RETRIES=0 "${install[@]}" --torch-backend cpu --dry-run torch torchvision >/dev/null 2>&1; then
        echo "There is no NVIDIA GPU here, so torch is its CPU build."
        install+=(--torch-backend cpu)
    else
        echo "The CPU build of torch cannot be reached, so this takes the CUDA build, which is 4 GB larger."
    fi
fi
# This keeps uv's line for each large download, and drops its list of every package.
"${install[@]}" --editable ".$extras" 2>&1 | { grep --line-buffered -v '^ [-+~] ' || true; }
