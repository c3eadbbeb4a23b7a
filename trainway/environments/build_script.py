"""The shell script that builds an environment in a folder.

The build is complete once its marker is there.
"""

from __future__ import annotations

import shlex

from trainway.core.errors import BadInput
from trainway.environments.definition import Definition

MARKER = "trainway-built"
INHERITED = "trainway-inherited.pth"
LABEL = "Building the environment"


def commands(
    definition: Definition,
    source: str,
    folder: str,
    python: str,
    caches: str,
    uv: str | None = None,
) -> list[str]:
    """Return the shell lines that build a venv or a conda environment in `folder`.

    `source` holds the definition's files. Neither kind can be moved, so it is built in place.
    With the path of a `uv`, the machine needs neither pip nor venv, nor a recent `python`.
    """
    here, marker = shlex.quote(folder), shlex.quote(f"{folder}/{MARKER}")
    pip = f"{here}/bin/python -I -m pip install --no-input --disable-pip-version-check"
    lines = [
        "unset PYTHONPATH",
        f"exec 9>{shlex.quote(f'{folder}.lock')}",
        "flock 9 2>/dev/null || true  # not every file system has locks",
        f"[ ! -e {marker} ] || exit 0",
        f"rm -rf {here}",
        f"cd {shlex.quote(source)}",
    ]
    if definition.conda:
        lines += [
            f"export CONDA_PKGS_DIRS={shlex.quote(f'{caches}/conda')}",
            f"export MAMBA_ROOT_PREFIX={shlex.quote(f'{caches}/mamba')}",
            "export CONDA_REGISTER_ENVS=false MAMBA_REGISTER_ENVS=false CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true",
            "conda=$(type -P micromamba mamba conda | sed -n 1p) || true",
            '[ -n "$conda" ] || { echo "None of micromamba, mamba and conda is on PATH." >&2; exit 1; }',
            f'"$conda" env create --prefix {here} --file {shlex.quote(f"./{definition.conda.name}")}',
        ]
        # What the file has brought satisfies these, unless it is too old.
        if definition.also:
            lines += [f"{pip} {shlex.join(definition.also)}"]
    else:
        file = ["-r", f"./{definition.requirements.name}"] if definition.requirements else []
        if not uv:
            lines += [f"{shlex.quote(python)} -m venv {here}"]
        elif definition.inherit:  # uv would install again what is inherited.
            lines += _make_venv_with_uv(uv, ["--seed", "--python", python], folder, caches)
        else:
            lines += _make_venv_with_uv(uv, ["--python", python], folder, caches)
            pip = f"{shlex.quote(uv)} pip install --compile-bytecode --python {here}/bin/python"
        if definition.inherit:
            listing = shlex.quote("import site; print(*site.getsitepackages(), sep=chr(10))")
            lines += [
                f"own=$({here}/bin/python -c {listing} | sed -n 1p)",
                f'{shlex.quote(python)} -c {listing} >"$own/{INHERITED}"',
                # Packages like mpi4py look for their native libraries in the venv that they run in.
                f"base=$({shlex.quote(python)} -c 'import sys; print(sys.prefix)')",
                '[ ! -e "$base/pyvenv.cfg" ] || for one in "$base"/lib/*; do',
                f'    [ -e {here}/lib/"${{one##*/}}" ] || ln -s "$one" {here}/lib/',
                "done",
            ]
        if wanted := [*file, *definition.also]:
            lines += [f"{pip} {shlex.join(wanted)}"]
    return [*lines, f"touch {marker}"]


def _make_venv_with_uv(uv: str, options: list[str], folder: str, caches: str) -> list[str]:
    """Return the lines that make a venv, with uv's own files in the storage and with pip's mirror."""
    interpreters = f"{folder.rpartition('/')[0]}/python"
    return [
        f"export UV_CACHE_DIR=${{UV_CACHE_DIR:-{shlex.quote(f'{caches}/uv')}}}",
        f"export UV_PYTHON_INSTALL_DIR={shlex.quote(interpreters)}",
        "mirror=${PIP_INDEX_URL:-$(python3 -m pip config get global.index-url 2>/dev/null)} || true",
        '[ -z "$mirror" ] || export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$mirror}',
        shlex.join([uv, "venv", "--no-project", *options, folder]),
    ]


def build_error(definition: Definition, last_lines: str, log: object) -> BadInput:
    """Build the error for an environment that could not be built."""
    origin = definition.conda or definition.requirements or "Trainway's requirements"
    return BadInput(
        f"Cannot build an environment from {origin}:\n{last_lines}\n",
        f"Correct that and run again. The whole log is {log}.",
        code="environment.build_failed",
    )
