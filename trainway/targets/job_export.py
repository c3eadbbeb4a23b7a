"""Writing a job's files into a folder of the user's, without harm to what is there."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.files import write_atomically
from trainway.environments.snapshots import EXPORT_LIST


def export(write: Callable[[Path], list[str]], into: Path) -> list[str]:
    """Call `write` on the folder, in place of any earlier export, and return its commands."""
    if into.exists() and not into.is_dir():
        raise BadInput(f"{into} is a file.", "Give --output a folder.", code="file.not_a_folder")
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        names = _files_in(Path(scratch))
    earlier = _read_export_list(into)
    taken = sorted(name for name in _tops(names) - _tops(earlier) if os.path.lexists(into / name))
    if taken:
        raise BadInput(
            f"The export would overwrite {', '.join(taken)} in {into}.",
            "Give --output a new folder.",
            code="file.already_exists",
        )
    for name in earlier - names:
        (into / name).unlink(missing_ok=True)
    write_atomically(into / EXPORT_LIST, "".join(f"/{name}\n" for name in sorted(names)))
    return write(into)


def _files_in(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def _tops(names: set[str]) -> set[str]:
    return {name.partition("/")[0] for name in names}


def _read_export_list(folder: Path) -> set[str]:
    file = folder / EXPORT_LIST
    lines = file.read_text("utf-8").splitlines() if file.exists() else []
    return {line.lstrip("/") for line in lines if line.strip("/") and ".." not in line.split("/")}
