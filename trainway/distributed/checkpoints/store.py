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
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from trainway.core.errors import TrainwayError
from trainway.core.files import digest_of, file_checksum, is_disk_full, read_json, write_json
from trainway.distributed.checkpoints.state import Shapes, Snapshot, Tensors
from trainway.distributed.world import World
from trainway.runtime import checkpoint_files
from trainway.runtime.checkpoint_files import FORMAT, MARKER, CheckpointId, Marker

warnings.filterwarnings("ignore", "torch.distributed is disabled, unavailable or uninitialized")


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
        """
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
        if self.world.is_main:
            files = {name: value for report in reports for name, value in report.items()}
            marker: Marker = {"format": FORMAT, "ranks": len(reports), "files": files}
            write_json(folder / MARKER, {**marker, "digest": digest_of(marker)})
            self._prune()
        return True

    def _write_files(self, snapshot: Snapshot, folder: Path) -> dict[str, int]:
        # Its defaults would copy ahead from a device that these tensors have left.
        writer = dcp.FileSystemWriter(folder, per_thread_copy_ahead=0)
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
        if isinstance(error, dcp.CheckpointException):
            error = next(iter(error.failures.values()))[0]
        return "the disk is full" if is_disk_full(self.folder) else str(error).rstrip(".")[:500]

    def _prune(self) -> None:
        kept = checkpoint_files.list_complete(self.folder)[-self.keep :]
        for old in set(checkpoint_files.parse_names(os.listdir(self.folder))) - set(kept):
            (self.folder / old.name / MARKER).unlink(missing_ok=True)
            shutil.rmtree(self.folder / old.name, ignore_errors=True)

    def newest_intact(self, log: Callable[[str], object]) -> CheckpointId | None:
        """Find the newest checkpoint whose files are as they were written. Ranks share the checking."""
        world = self.world
        candidates = world.broadcast(
            checkpoint_files.list_complete(self.folder) if world.is_main else []
        )
        for number, candidate in reversed(list(enumerate(candidates))):
            if world.all_reduce(int(self._is_intact(self.folder / candidate.name)), "min"):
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

    def _is_intact(self, folder: Path) -> bool:
        try:
            files = checkpoint_files.checksums_in((folder / MARKER).read_bytes()) or {}
            share = sorted(files)[self.world.rank :: self.world.size]
            return bool(files) and all(
                file_checksum(folder / name) == files[name] for name in share
            )
        except OSError:
            return False

    def read(
        self, which: CheckpointId, tensors_to_load: Callable[[Shapes], Tensors]
    ) -> tuple[Snapshot, bool]:
        """Load a checkpoint, and return it with whether as many ranks wrote it as there are now.

        If not, every rank gets rank 0's per-rank state.
        """
        folder = self.folder / which.name
        reader = dcp.FileSystemReader(folder)
        described: Any = reader.read_metadata().state_dict_metadata
        shared = tensors_to_load({k: (v.size, v.properties.dtype) for k, v in described.items()})
        dcp.load(shared, storage_reader=reader, no_dist=True)
        same = read_json(folder / MARKER)["ranks"] == self.world.size
        rank_file = folder / f"rank-{self.world.rank if same else 0}.pt"
        return Snapshot(shared, torch.load(rank_file, "cpu", weights_only=False)), same
