"""Building an environment on this machine."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from filelock import FileLock

from trainway.core.progress import Progress
from trainway.environments import build_script
from trainway.environments.definition import Definition, Environment
from trainway.environments.installed import installed_packages
from trainway.execution.subprocesses import last_lines, run_logged


def build(definition: Definition, folder: Path, progress: Progress) -> Environment:
    """Build the venv or conda environment in `folder`, unless it is there already."""
    file = definition.conda or definition.requirements
    log = folder.with_suffix(".log")
    assert file
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".turn")):
        if not (folder / "bin/python").exists():  # as after an upgrade of the system's Python
            (folder / build_script.MARKER).unlink(missing_ok=True)
        if not (folder / build_script.MARKER).exists():
            log.unlink(missing_ok=True)
            source, caches = str(file.parent), str(folder.parent / "cache")
            lines = build_script.commands(definition, source, str(folder), sys.executable, caches)
            if run_logged(["bash", "-ec", "\n".join(lines)], log, build_script.LABEL, progress):
                shutil.rmtree(folder, ignore_errors=True)
                raise build_script.build_error(definition, last_lines(log), log)
    paths = [str(path) for path in folder.glob("lib/python*/site-packages")]
    for inherited in folder.glob(f"lib/python*/site-packages/{build_script.INHERITED}"):
        paths += inherited.read_text().splitlines()
    python = str(folder / "bin/python")
    return Environment(digest=definition.digest, python=python, packages=installed_packages(paths))
