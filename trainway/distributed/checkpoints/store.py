"""Writing and reading checkpoints, on all ranks together.

000007-step-740/__0_0.distcp, .metadata   torch.distributed.checkpoint's files
000007-step-740/rank-0.pt                 that rank's buffers, random state and other objects
000007-step-740/complete.json             the number of ranks, and each file's checksum
"""

from __future__ import annotations

import os
import shutil
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from trainway.core.errors import DamagedFile, TrainwayError
from trainway.core.files import digest_of, file_checksum, is_disk_full, read_json, write_json
from trainway.distributed.checkpoints.state import Shapes, Snapshot, Tensors
from trainway.distributed.world import World
from trainway.runtime import checkpoint_files, events, heartbeat
from trainway.runtime.checkpoint_files import FORMAT, MARKER, CheckpointId, Marker
from trainway.runtime.faults import fencing
from trainway.runtime.job import Job
from trainway.runtime.shared_files import LATE_SECONDS, read_patiently

warnings.filterwarnings("ignore", "torch.distributed is disabled, unavailable or uninitialized")

# Each attempt numbers its checkpoints in a range of its own, so that no two write one folder.
SERIALS_PER_ATTEMPT = 1_000_000
# What a file that is late or short makes its readers raise.
READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    DamagedFile,
    UnpicklingError,
    dcp.CheckpointException,
)


class _NewFolder(dcp.filesystem.FileSystem):
    """torch's access to a checkpoint's folder, which is always new.

    torch has each rank look for `.metadata` before it is written, and NFS would remember its absence.
    """

    def exists(self, path: str | os.PathLike[str]) -> bool:
        return False


class Store:
    """A folder of checkpoints, of which the newest `keep` stay."""

    def __init__(self, folder: Path, world: World, keep: int) -> None:
        self.folder, self.world, self.keep = folder, world, keep
        if world.is_main:
            folder.mkdir(parents=True, exist_ok=True)
        begun = world.broadcast(
            checkpoint_files.parse_names(os.listdir(folder)) if world.is_main else []
        )
        self.serial = begun[-1].serial if begun else 0
        self.late_seconds: float = LATE_SECONDS if world.local_size < world.size else 0
        self.attempt = events.attempt_folder() if (job := events.job_folder()) else None
        if job and self.attempt:
            self.serial = max(self.serial, (int(self.attempt.name) - 1) * SERIALS_PER_ATTEMPT)
            self.late_seconds = Job.read(job).late_seconds
        # Writing goes on beside training, so its collectives need a group of their own.
        backend = None if world.backend == "mpi" else "gloo"
        self.group: Any = dist.new_group(backend=backend) if world.size > 1 else None

    def _all_gather(self, value: Any) -> list[Any]:
        values = [value] * self.world.size
        if self.group:
            dist.all_gather_object(values, value, self.group)
        return values

    def write(self, snapshot: Snapshot, step: int) -> bool:
        """Write a checkpoint, and delete old ones.

        Return False and write nothing if the weights have diverged. It may run on a thread.

        Raises:
            TrainwayError: If it cannot be written, or a later attempt has superseded this one.
        """
        self._require_newest_attempt()
        parts = (t.to_local() if hasattr(t, "to_local") else t for t in snapshot.shared.values())
        if not all(self._all_gather(all(bool(part.isfinite().all()) for part in parts))):
            return False
        self.serial += 1
        folder = self.folder / CheckpointId(self.serial, step).name
        try:
            written: dict[str, int] | str = self._write_files(snapshot, folder)
        except (OSError, RuntimeError, dcp.CheckpointException) as error:
            written = self._explain(error)
        reports = self._all_gather(written)
        if failure := next((report for report in reports if isinstance(report, str)), None):
            shutil.rmtree(folder, ignore_errors=True)
            raise TrainwayError(
                f"Cannot save the checkpoint of step {step} in {self.folder}: {failure}.",
                "The earlier checkpoints are kept. Make room there, and resume the run.",
                code="checkpoint.save_failed",
            )
        self._require_newest_attempt()
        if self.world.is_main:
            files = {name: value for report in reports for name, value in report.items()}
            marker: Marker = {"format": FORMAT, "ranks": len(reports), "files": files}
            write_json(folder / MARKER, {**marker, "digest": digest_of(marker)})
            self._prune()
        return True

    def _require_newest_attempt(self) -> None:
        is_superseded = self.world.is_main and self.attempt and fencing.is_superseded(self.attempt)
        if self.attempt and any(self._all_gather(bool(is_superseded))):
            raise TrainwayError(
                "A later attempt has taken the job over, so this one saves nothing.",
                code="checkpoint.superseded",
            )

    def _write_files(self, snapshot: Snapshot, folder: Path) -> dict[str, int]:
        # Its defaults would copy ahead from a device that these tensors have left.
        writer = dcp.FileSystemWriter(folder, per_thread_copy_ahead=0)
        writer.fs = _NewFolder()
        alone = self.group is None
        dcp.save(snapshot.shared, storage_writer=writer, process_group=self.group, no_dist=alone)
        with (rank_file := folder / f"rank-{self.world.rank}.pt").open("wb") as file:
            torch.save(snapshot.own, file)
            file.flush()
            os.fsync(file.fileno())
        files = [rank_file, *folder.glob(f"__{self.world.rank}_*")]
        if self.world.is_main:
            files.append(folder / ".metadata")
        return {path.name: file_checksum(path) for path in files}

    def _explain(self, error: BaseException) -> str:
        if is_disk_full(self.folder):
            return "the disk is full"
        return str(_first_cause(error)).rstrip(".")[:500]

    def _prune(self) -> None:
        """Delete all but the last complete checkpoints, and never one that is later than this writer's."""
        complete = checkpoint_files.list_complete(self.folder)
        kept = [one for one in complete if one.serial <= self.serial][-self.keep :]
        for old in checkpoint_files.parse_names(os.listdir(self.folder)):
            if old.serial < self.serial and old not in kept:
                (self.folder / old.name / MARKER).unlink(missing_ok=True)
                shutil.rmtree(self.folder / old.name, ignore_errors=True)

    def newest_intact(self, log: Callable[[str], object]) -> CheckpointId | None:
        """Find the newest checkpoint whose files are as they were written. Ranks share the checking."""
        world = self.world
        candidates = world.broadcast(
            checkpoint_files.list_complete(self.folder) if world.is_main else []
        )
        for number, candidate in reversed(list(enumerate(candidates))):
            # By the time that the newest has been waited for, the older ones have arrived too.
            patience = self.late_seconds if candidate == candidates[-1] else 0
            with heartbeat.busy():
                is_intact = self._is_intact(self.folder / candidate.name, patience)
            if world.all_reduce(int(is_intact), "min"):
                if world.is_main:
                    for damaged in candidates[number + 1 :]:
                        (self.folder / damaged.name / MARKER).unlink(missing_ok=True)
                return candidate
            log(f"The checkpoint of step {candidate.step} is damaged, and is skipped.")
        if candidates:
            raise TrainwayError(
                f"All {len(candidates)} checkpoints in {self.folder} are damaged.",
                "Check the disk. To train from the start, delete that folder and resume the run.",
                code="checkpoint.all_damaged",
            )
        return None

    def _is_intact(self, folder: Path, patience: float) -> bool:
        try:
            files = read_patiently(partial(_read_checksums, folder), patience)
            for name in sorted(files)[self.world.rank :: self.world.size]:
                read_patiently(partial(_verify, folder / name, files[name]), patience)
        except (OSError, DamagedFile):
            return False
        return True

    def read(
        self, which: CheckpointId, tensors_to_load: Callable[[Shapes], Tensors]
    ) -> tuple[Snapshot, bool]:
        """Load a checkpoint, and return it with whether as many ranks wrote it as there are now.

        If not, every rank gets rank 0's per-rank state.
        """
        folder = self.folder / which.name
        reader = dcp.FileSystemReader(folder)
        described = self._read(folder, reader.read_metadata).state_dict_metadata
        shared = tensors_to_load({k: (v.size, v.properties.dtype) for k, v in described.items()})
        self._read(folder, lambda: dcp.load(shared, storage_reader=reader, no_dist=True))
        same = self._read(folder, lambda: read_json(folder / MARKER))["ranks"] == self.world.size
        rank_file = folder / f"rank-{self.world.rank if same else 0}.pt"
        own = self._read(folder, lambda: torch.load(rank_file, "cpu", weights_only=False))
        return Snapshot(shared, own), same

    def _read(self, folder: Path, read: Callable[[], Any]) -> Any:
        """Read a part of a checkpoint that is intact, though this host may not yet see all of it."""
        try:
            with heartbeat.busy():
                return read_patiently(read, self.late_seconds, READ_ERRORS)
        except (OSError, dcp.CheckpointException) as error:
            if not isinstance(cause := _first_cause(error), OSError):
                raise
            raise TrainwayError(
                f"Cannot read the checkpoint {folder} on this node: {cause}.",
                "Check that all nodes share that folder. Then resume the run.",
                code="checkpoint.unreadable",
            ) from error


def _first_cause(error: BaseException) -> BaseException:
    if isinstance(error, dcp.CheckpointException):
        return next(iter(error.failures.values()))[0]
    return error


def _read_checksums(folder: Path) -> dict[str, int]:
    if not (files := checkpoint_files.checksums_in((folder / MARKER).read_bytes())):
        raise DamagedFile(f"{folder / MARKER} is damaged.")
    return files


def _verify(file: Path, checksum: int) -> None:
    if file_checksum(file) != checksum:
        raise DamagedFile(f"{file} is damaged.")
