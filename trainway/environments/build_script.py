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
    definition: Definition, source: str, folder: str, python: str, caches: str
) -> list[str]:
    """Return the shell lines that build a venv or a conda environment in `folder`.

    `source` holds the definition's files. Neither kind can be moved, so it is built in place.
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
        lines += [f"{shlex.quote(python)} -m venv {here}"]
        if definition.inherit:
            listing = shlex.quote("import site; print(*site.getsitepackages(), sep=chr(10))")
            lines += [
                f"own=$({here}/bin/python -c {listing} | sed -n 1p)",
                f'{shlex.quote(python)} -c {listing} >"$own/{INHERITED}"',
            ]
        lines += [f"{pip} {shlex.join([*file, *definition.also])}"]
    return [*lines, f"touch {marker}"]


def build_error(definition: Definition, last_lines: str, log: object) -> BadInput:
    """Build the error for an environment that could not be built."""
    origin = definition.conda or definition.requirements or "Trainway's requirements"
    return BadInput(
        f"Cannot build an environment from {origin}:\n{last_lines}\n",
        f"Correct that and run again. The whole log is {log}.",
        code="environment.build_failed",
    )
