"""Homes as releases have written them, in archives without the places of any one machine.

`format-1` has the champion `colours/1`, a run that was cancelled after a checkpoint, a table, some
texts and a profile. `tests.support.record_release` says what a `release-*` archive has.
"""

import io
import json
import re
import socket
import sqlite3
import sys
import tarfile
from contextlib import closing

import pytest

from tests.support.paths import ROOT, SUPPORT
from trainway.core.home import Home
from trainway.models.packages import files_digest, package_in

FOLDER = SUPPORT / "homes"
RELEASES = sorted(path.stem for path in FOLDER.glob("release-*.json"))
UNDER_A_CHECKSUM = ("home/code/", "/checkpoints/", "/objects/", "/artifacts/model/data/")


def interface_of(release):
    return json.loads((FOLDER / f"{release}.json").read_text())


def predictions_of(name):
    """Return what the release's own code predicted with the home's models, by `predict`'s arguments."""
    return json.loads((FOLDER / f"predictions-{name}.json").read_text())


def nearly(value):
    """Let the numbers in a JSON value differ by another processor's rounding."""
    if isinstance(value, dict):
        return {key: nearly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [nearly(item) for item in value]
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


def places(folder, venv=sys.prefix, python=sys.base_prefix, checkout=ROOT):
    """The paths that an archive has marks for, by their marks."""
    own = {"FOLDER": folder, "VENV": venv, "PYTHON": f"{python}/lib", "CHECKOUT": checkout}
    return {f"@{mark}@": str(path) for mark, path in own.items()}


def is_plain_text(name, content):
    return b"\0" not in content and not any(part in name for part in UNDER_A_CHECKSUM)


def marked(content, marks):
    for mark, place in marks.items():
        content = content.replace(place.encode(), mark.encode())
    return content


def mark_models(folder, marks):
    """Mark the paths that name registered models' networks, and give the former digests by the new.

    Such a name is only shown, so it keeps its mark when the archive is unpacked.
    """
    digests = {}
    for model in folder.glob("home/mlflow/artifacts/*/artifacts/model"):
        if (config := package_in(model) / "model.json").exists():
            former = files_digest(model)
            config.write_bytes(marked(config.read_bytes(), marks))
            digests[files_digest(model)] = former
    return digests


def pack(folder, into, marks):
    """Archive a folder, with its databases as SQL and `marks` in place of their paths."""
    marks = marks | mark_models(folder, marks)
    for file in [*folder.rglob("*.db"), *folder.rglob("*.sqlite")]:
        with closing(sqlite3.connect(file)) as database:
            file.with_name(f"{file.name}.sql").write_text("\n".join(database.iterdump()))
        file.unlink()
    host = re.compile(rf"\b{re.escape(socket.gethostname())}\b".encode())
    with tarfile.open(into, "w:xz", preset=9) as archive:
        for path in sorted(folder.rglob("*")):
            # A reserve is random bytes, which a run frees when its disk is full.
            if path.is_file() and not {"__pycache__", ".reserve"} & set(path.parts):
                name, content = path.relative_to(folder).as_posix(), path.read_bytes()
                if is_plain_text(name, content):
                    content = host.sub(b"host", marked(content, marks))
                about = tarfile.TarInfo(name)
                about.size, about.mode = len(content), path.stat().st_mode
                archive.addfile(about, io.BytesIO(content))


def unpack(name, folder, marks=None):
    """Unpack an archive for this machine, and return its home."""
    marks = marks or places(folder)
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        for about in archive:
            content = archive.extractfile(about).read()
            if is_plain_text(about.name, content):
                for mark, place in marks.items():
                    content = content.replace(mark.encode(), place.encode())
            (path := folder / about.name).parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".sql":
                with closing(sqlite3.connect(path.with_suffix(""))) as database:
                    database.executescript(content.decode())
            else:
                path.write_bytes(content)
                path.chmod(about.mode)
    return Home.open(folder / "home")
