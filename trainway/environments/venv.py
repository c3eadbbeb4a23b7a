"""Building a venv from a requirements file."""

from __future__ import annotations

import shutil
import site
import sys
from pathlib import Path

from filelock import FileLock

from trainway.ask import last_lines, run_logged
from trainway.environments.definition import Definition, Environment, installed_packages
from trainway.errors import BadInput
from trainway.files import check_format, read_json, write_json
from trainway.progress import Progress

FORMAT = 1
LABEL = "Building the environment"


def build(definition: Definition, folder: Path, progress: Progress) -> Environment:
    """A venv cannot be moved, so it is built in place, and counts once its marker is written."""
    marker = folder / "environment.json"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (marker.exists() and (folder / "bin/python").exists()):
            shutil.rmtree(folder, ignore_errors=True)
            write_json(
                marker, {"format": FORMAT, "packages": _install(definition, folder, progress)}
            )
    packages = check_format(read_json(marker), FORMAT, marker)["packages"]
    return Environment(
        digest=definition.digest, python=str(folder / "bin/python"), packages=packages
    )


def _install(definition: Definition, folder: Path, progress: Progress) -> list[str]:
    assert definition.requirements
    log = folder.with_suffix(".log")
    log.unlink(missing_ok=True)

    def run(*argv: object, cwd: Path = folder.parent) -> None:
        if run_logged([*map(str, argv)], log, LABEL, progress, cwd, {"PYTHONPATH": ""}):
            shutil.rmtree(folder, ignore_errors=True)
            raise BadInput(
                f"Cannot build an environment from {definition.requirements}:\n{last_lines(log)}\n",
                f"Correct the file and run again. The whole log is {log}.",
            )

    run(sys.executable, "-m", "venv", folder)
    own = next(folder.glob("lib/python*/site-packages"))
    inherited = site.getsitepackages() if definition.inherit else []
    (own / "trainway-inherited.pth").write_text("\n".join(inherited))
    # Relative paths in the file are relative to it; -I keeps that folder off pip's own path.
    pip = (
        folder / "bin/python",
        "-I",
        "-m",
        "pip",
        "install",
        "--no-input",
        "--disable-pip-version-check",
    )
    run(*pip, "-r", definition.requirements, *definition.also, cwd=definition.requirements.parent)
    return installed_packages([str(own), *inherited])
