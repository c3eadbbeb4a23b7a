"""The checkpoints that a user's script saves in its own format, at the place that the spec names."""

from __future__ import annotations

import json
import re
import struct
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainway.runtime.job import Job

PLACEHOLDER = "{checkpoint}"
SUFFIXES = (".ckpt", ".pt", ".pth", ".tar", ".bin", ".safetensors", ".keras", ".h5", ".pkl", ".npz")
# A pattern that ends in `*` also matches what a script keeps beside its checkpoints.
NOTES = re.compile(r"\.(log|txt|[ct]sv|jsonl|ya?ml|png)$|tfevents|^\D*\.json$", re.I)
BEST = re.compile(r"(?<![a-z])best(?![a-z])", re.I)
UNFINISHED = re.compile(r"^\.|^tmp[-_]|\.(tmp|temp|part|partial)$")
FLAG = re.compile(r"\.?(_?success|done|complete|completed|finished)|.*\.(txt|log|lock|done)", re.I)
NUMBERED = re.compile(r"(?:checkpoint|ckpt|step|epoch|iter)\D?\d+$", re.I)
# Hugging Face's `Trainer` and `torch.distributed.checkpoint` write these last.
MARKERS = ("trainer_state.json", ".metadata")
# Lightning saves these when it requeues a Slurm job itself, whatever its `ModelCheckpoint` says.
REQUEUE_FILES = ("work/hpc_ckpt_*.ckpt", "output/hpc_ckpt_*.ckpt", "output/*/hpc_ckpt_*.ckpt")
_STEP = re.compile(r"(?:checkpoint-|step\D?)(\d{1,15})")


class ScriptCheckpoint(NamedTuple):
    """A checkpoint file or folder that the script has written."""

    time: float  # of its last write
    path: str  # from the job's folder
    is_complete: bool

    @property
    def step(self) -> int:
        """The step in the checkpoint's name, or 0 if that has none."""
        return int(found[1]) if (found := _STEP.search(Path(self.path).name)) else 0


def newest(job: Job) -> ScriptCheckpoint | None:
    """Find the script's newest complete checkpoint.

    Return None also if the job names no place for them.
    """
    return next((found for found in _newest_first(job) if found.is_complete), None)


def wait_for_save(job: Job, seconds: float) -> None:
    """Wait up to `seconds` for a save that is under way.

    A script that overwrites its only checkpoint loses it if it is stopped halfway.
    """
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        found = next(_newest_first(job), None)
        if not found or found.is_complete:
            return
        time.sleep(0.1)


def resume_arguments(job: Job, path: str | None) -> list[str]:
    """Return the arguments that make the script resume from `path`, or none without a path."""
    if not path:
        return []
    words = job.options["own_checkpoints"]["resume"]
    return [word.replace(PLACEHOLDER, f"{job.folder}/{path}") for word in words]


def _newest_first(job: Job) -> Iterator[ScriptCheckpoint]:
    if "own_checkpoints" not in job.options:
        return
    root, pattern = Path(job.folder), job.options["own_checkpoints"]["pattern"]
    is_wildcard = bool(re.search(r"[*?[]", Path(pattern).name))
    candidates = [path for files in REQUEUE_FILES for path in root.glob(files)]
    for match in root.glob(pattern):
        if not match.is_file():
            candidates += _inside(match, is_wildcard)
        elif not (pattern.endswith("*") and NOTES.search(match.name)):
            candidates.append(match)
    written = []
    for path in set(candidates):
        with suppress(OSError, ValueError):  # It is empty, or the script has just deleted it.
            files = [path] if path.is_file() else [p for p in path.rglob("*") if p.is_file()]
            if not (UNFINISHED.search(path.name) or all(_came_with_code(f, job) for f in files)):
                # A log that grows beside the weights is no progress.
                saved = [file for file in files if not NOTES.search(file.name)] or files
                written.append((max(file.stat().st_mtime for file in saved), path, files))
    # The best weights so far are often saved last, and without the optimizer's state.
    has_others = {path.parent for _, path, _ in written if not BEST.search(path.name)}
    written = [w for w in written if not (BEST.search(w[1].name) and w[1].parent in has_others)]
    written.sort(reverse=True)
    for number, (at, path, files) in enumerate(written):
        older = [
            its_files
            for _, other, its_files in written[number + 1 :]
            if other.parent == path.parent
        ]
        parts = [file for file in files if file == path or not FLAG.fullmatch(file.name)]
        is_complete = _has_all_files(path, files, older[:1]) and all(map(_is_whole, parts))
        yield ScriptCheckpoint(at, path.relative_to(root).as_posix(), is_complete)


def _inside(folder: Path, may_be_one: bool) -> list[Path]:
    """List the checkpoints in a folder, which may be the folder itself."""
    is_marked = any((folder / marker).exists() for marker in MARKERS)
    # Where the optimizer has a file of its own, as with Accelerate, no single file can resume.
    is_marked |= any((folder / f"optimizer{suffix}").exists() for suffix in SUFFIXES)
    holds_others = any(folder.glob("checkpoint-*"))  # `Trainer.save_state` marks their parent
    if (is_marked and not holds_others) or (may_be_one and NUMBERED.search(folder.name)):
        return [folder]
    found = []
    with suppress(OSError):
        for path in folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                found += _inside(path, True)
            elif path.name.lower().endswith(SUFFIXES):
                found.append(path)
    # Beside the `Trainer`'s checkpoints lie the final weights, which it cannot resume from.
    return [path for path in found if NUMBERED.search(path.name)] if holds_others else found


def _came_with_code(file: Path, job: Job) -> bool:
    """Tell whether a file is an unchanged part of the user's code.

    The copy in which the script works keeps its files' times.
    """
    if not (job.code and job.cwd and file.is_relative_to(job.cwd)):
        return False
    given = Path(job.code, file.relative_to(job.cwd))
    return given.is_file() and given.stat().st_mtime == file.stat().st_mtime


def _has_all_files(path: Path, files: list[Path], previous: list[list[Path]]) -> bool:
    """Tell whether a checkpoint folder has its marker, or else as many files as the one before it."""
    names = {file.name for file in files}
    if path.name.startswith("checkpoint-") and names & {"config.json", "adapter_config.json"}:
        return MARKERS[0] in names
    if any(name.endswith(".distcp") for name in names):
        return MARKERS[1] in names
    return path.is_file() or all(len(files) >= len(others) for others in previous)


def _is_whole(path: Path) -> bool:
    """Tell whether a file is completely written, as far as its format shows. Nothing is unpickled."""
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            start = file.read(48)
            if start.startswith(b"PK"):  # as from `torch.save`, which ends with a directory
                return zipfile.is_zipfile(file)
            if start.startswith(b"\x80") and path.suffix in (".pkl", ".pickle"):
                file.seek(-1, 2)
                return file.read() == b"."
            if start.startswith(b"\x89HDF"):  # Its first block says where it ends.
                return struct.unpack_from("<Q", start, 40 if start[8] == 0 else 28)[0] == size
            if path.suffix == ".safetensors":
                (length,) = struct.unpack_from("<Q", start)
                file.seek(8)
                entries = json.loads(file.read(min(length, size))).values()
                ends = [entry["data_offsets"][1] for entry in entries if "data_offsets" in entry]
                return size == 8 + length + max(ends, default=0)
        if path.suffix == ".json":
            json.loads(path.read_bytes())
    except (OSError, ValueError, struct.error):
        return False
    return size > 0
