"""Freeing old checkpoints, unused dataset versions and caches."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from filelock import Timeout

from trainway.core.caches import discard
from trainway.core.errors import BadInput, DamagedFile, TrainwayError
from trainway.core.home import Home
from trainway.core.locks import is_held
from trainway.data.store.versions import CLEANING_LOCK, Store, Version
from trainway.models.lineage import used_datasets_of
from trainway.models.registry import Registry
from trainway.pipeline.validation import sources_of
from trainway.recipes.data_kinds import all_kinds
from trainway.recipes.registry import recipe_of
from trainway.runs.record import ACTIVE, UNFINISHED, Record
from trainway.runs.run import Run
from trainway.runs.run_index import all_records, all_runs
from trainway.runtime import checkpoint_files
from trainway.servers.schedule_copies import kept_parameters
from trainway.spec.fields import seconds_in
from trainway.spec.load import unchecked_spec
from trainway.spec.references import all_references_in
from trainway.targets.base import Storage
from trainway.tracking.tag_names import DATASET_DIGEST_TAG

LEFT_SECONDS = 86400  # after which no process still uses a scratch folder or a model's copy
CACHES = ("inputs", "prepared", "left", "used", "uv")  # besides those of each kind of data


class Freed(TypedDict):
    """One thing that `clean` has freed, or would free."""

    kind: str
    name: str
    bytes: int


class CleaningReport(TypedDict):
    """What `clean` has freed, and in `notes` what it has left alone."""

    dry_run: bool
    bytes: int
    freed: list[Freed]
    notes: list[str]


def seconds_to_keep(keep: str) -> float:
    """Read the time for which `clean` keeps things, like `7d` or `0`."""
    try:
        return 0 if keep.rstrip("dhms") == "0" else seconds_in(keep)
    except ValueError as error:
        raise BadInput(
            f"--keep {keep} is not a time.",
            "Write it like 7d, 12h or 0.",
            code="clean.bad_duration",
        ) from error


@dataclass
class Cleaner:
    """One pass of `trainway clean` over a home."""

    home: Home
    keep_seconds: float  # for which an ended run can still be resumed, and a new version stays
    dry_run: bool = False
    may_remove: Collection[str] | bool = False  # the dataset versions, as NAME:3; or all or none
    freed: list[Freed] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _counted: set[int] = field(default_factory=set)

    def run(self) -> CleaningReport:
        """Free what nothing needs, and report it. A dry run only reports."""
        with self.home.lock(CLEANING_LOCK):
            models = self._digests_of_models()  # first, since nothing may go if MLflow is down
            for run in all_runs(self.home):
                self._checkpoints(run)
            damage: list[str] = []
            records = all_records(self.home, damage.append)
            needy = [record for record in records if _is_live(record) or self._is_recent(record)]
            if damage:
                self.notes += [f"Data was left alone, since a run may need it. {d}" for d in damage]
            else:
                self._free_data(models, needy)
        total = sum(item["bytes"] for item in self.freed)
        return {"dry_run": self.dry_run, "bytes": total, "freed": self.freed, "notes": self.notes}

    def _free_data(self, of_models: set[str], needy: list[Record]) -> None:
        """Free the dataset versions and caches that no model and none of the `needy` runs uses."""
        if busy := dataset_being_registered(self.home):
            self.notes.append(f"Datasets were left alone, since {busy} is being registered.")
        else:
            try:
                self._free_versions(of_models, needy)
            except DamagedFile as error:
                self.notes.append(f"Datasets were left alone. {error}")
        if busy or any(record.status in ACTIVE for record in needy):
            self.notes.append("Caches were left alone, since they are in use.")
        else:
            self._free_caches(needy)
            self._free_model_copies(needy)
            self._free_downloads()

    def _is_recent(self, record: Record) -> bool:
        """Tell whether an ended run could still be resumed or extended, and so keeps what it needs."""
        ended = record.created + record.seconds["total"]
        can_go_on = not record.cleaned and (
            record.status != "succeeded" or record.jobs.get("train") or record.flow == "sweep"
        )
        return bool(can_go_on) and time.time() - ended < self.keep_seconds

    def _note(self, kind: str, name: str, size: int) -> None:
        self.freed.append({"kind": kind, "name": name, "bytes": size})

    def _digests_of_models(self) -> set[str]:
        registry = Registry(self.home)
        versions = [version for name in registry.names() for version in registry.versions(name)]
        used = {digest for version in versions for digest in used_datasets_of(version).values()}
        return used | {version.tags.get(DATASET_DIGEST_TAG, "") for version in versions}

    def _checkpoints(self, run: Run) -> None:
        """Free a run's old checkpoints, under its lock so that it cannot be resumed meanwhile."""
        with suppress(Timeout, BadInput), run.lock.acquire(0.1):  # `run` notes a damaged record
            record = run.read()
            if _is_live(record) or record.cleaned:
                return
            parent = Run(self.home, record.parent) if record.parent else run
            recent = self._is_recent(record) or (parent.exists() and _is_live(parent.read()))
            try:
                if "train" in record.jobs and not (
                    recent and recipe_of(run.spec).needs_every_checkpoint
                ):
                    self._remove_checkpoints(run, recent)
            except (TrainwayError, OSError) as error:
                self.notes.append(f"The checkpoints of {run.id} were left alone. {error}")
                return
            if not recent and not self.dry_run:
                run.store.mark_cleaned()

    def _remove_checkpoints(self, run: Run, keep_newest: bool) -> None:
        folder = f"{run.job_folder('train')}/{checkpoint_files.FOLDER}"
        sizes = run.target.storage.sizes(folder)
        tops = checkpoint_files.parse_names({name.partition("/")[0] for name in sizes})
        if keep_newest and len(tops) > 1:
            tops.remove(_newest_intact(run.target.storage, folder, sizes))
        elif keep_newest:
            return
        names = {one.name for one in tops}
        old = {name: size for name, size in sizes.items() if name.partition("/")[0] in names}
        if not keep_newest and not self.dry_run:
            run.store.mark_cleaned()
        if not self.dry_run:
            for one in tops:
                run.target.storage.remove(f"{folder}/{one.name}")
        if tops:
            self._note("checkpoints", f"{len(tops)} of {run.id}", sum(old.values()))

    def _free_versions(self, of_models: set[str], needy: list[Record]) -> None:
        """Remove the unused dataset versions that may go, and the files that no version holds."""
        store = Store(self.home)
        digests = of_models | {record.dataset.digest for record in needy if record.dataset}
        named = {
            str((record.spec["data"] or {}).get("source")) for record in needy if _is_live(record)
        }
        named |= {one for record in needy for one in record.request.get("inputs", [])}
        named |= {one for record in needy for one in record.spec["gate"].get("datasets", [])}
        named |= {one for record in needy for one in all_references_in(record.spec)}
        named |= set(self._scheduled_datasets())
        kept: list[Version] = []
        unused: list[Version] = []
        for name in store.names():
            versions = store.versions(name, strict=True)
            latest = max(versions, key=lambda one: store.path_of_version(one).stat().st_mtime_ns)
            for one in versions:
                used = one.digest in digests or f"{one.name}:{one.version}" in named
                is_new = (
                    time.time() - store.path_of_version(one).stat().st_mtime < self.keep_seconds
                )
                stays = used or is_new or "corrected_from" in one.report
                (kept if stays or one in (latest, versions[-1]) else unused).append(one)
        if unasked := [one for one in unused if not self._may_remove(one)]:
            listed = ", ".join(f"{one.name}:{one.version}" for one in unasked)
            self.notes.append(f"Nothing uses {listed}. To remove that too, add --yes.")
            kept, unused = kept + unasked, [one for one in unused if one not in unasked]
        needed = {f.sha256 for one in kept for f in store.manifest(one.digest).files.values()}
        loose = {p.name: p for p in Path(store.objects).glob("*/*") if p.name not in needed}
        for one in unused:
            files = [loose.pop(f.sha256, None) for f in store.manifest(one.digest).files.values()]
            if not self.dry_run:
                store.retire(one)
            self._note(
                "dataset", f"{one.name}:{one.version}", sum(map(self._remove, filter(None, files)))
            )
        strays = [*loose.values(), *Path(store.objects).glob(".*.partial")]
        if size := sum(map(self._remove, strays)):
            self._note("dataset", "files of unfinished registrations", size)

    def _may_remove(self, version: Version) -> bool:
        if isinstance(self.may_remove, bool):
            return self.may_remove or self.dry_run
        return f"{version.name}:{version.version}" in self.may_remove

    def _scheduled_datasets(self) -> Iterator[str]:
        """Yield the datasets that the schedules' specs name."""
        for parameters in kept_parameters(self.home):
            try:
                spec = unchecked_spec(str(parameters["spec"]), parameters.get("overrides") or ())
            except BadInput as error:
                raise DamagedFile(f"A schedule's spec cannot be read. {error.cause}") from error
            yield from (*sources_of(spec), *spec.gate.datasets)
            yield from all_references_in(spec.model_dump(mode="json"))

    def _free_caches(self, needy: list[Record]) -> None:
        """Free the packed data that none of the `needy` runs reads, and old scratch files."""
        needed = {self.home / folder for record in needy for folder in record.inputs.values()}
        cache = self.home / "cache"
        prefixes = [*(kind.cache_prefix for kind in all_kinds()), *CACHES]
        folders = [path for prefix in prefixes for path in cache.glob(f"{prefix}-*")]
        old = [
            path
            for path in folders
            if not {path, path.with_name(path.name.removesuffix("-files"))} & needed
        ]
        linked = {file.stem for path in folders if path not in old for file in path.glob("*.bin")}
        self._counted |= {f.stat().st_ino for p in folders if p not in old for f in p.glob("*.bin")}
        old += [file for file in cache.glob("pool-*/[!.]*") if file.stem not in linked]
        old += self._left_behind()
        ended = (
            outcome.parent for outcome in (self.home / "operations").glob("[!.]*/outcome.json")
        )
        old += [one for one in ended if one.stat().st_mtime < time.time() - self.keep_seconds]
        if size := sum(map(self._remove, old)):
            self._note("cache", "packed data", size)

    def _free_model_copies(self, needy: list[Record]) -> None:
        """Free the unused copies of registered models.

        `predict` leaves no record, but it touches the copy that it reads.
        """
        named = str([(record.inputs, record.spec.get("model")) for record in needy])
        unused = [
            path
            for path in (self.home / "cache").glob("model-" + "[0-9a-f]" * 32)
            if time.time() - path.stat().st_mtime > LEFT_SECONDS and path.name not in named
        ]
        if size := sum(map(self._remove, unused)):
            self._note("cache", "copies of registered models", size)

    def _free_downloads(self) -> None:
        """Free old downloads. A version has its own bytes, unless it was registered in place."""
        places = [path.read_bytes() for path in Store(self.home).root.glob("places/*.json")]
        old = [
            folder
            for folder in (self.home / "downloads").glob("[0-9a-f]" * 32)
            if time.time() - folder.stat().st_mtime > self.keep_seconds
            and not any(folder.name.encode() in text for text in places)
        ]
        stats = (file.stat() for folder in old for file in folder.rglob("*"))
        self._counted |= {stat.st_ino for stat in stats if stat.st_nlink > 1}  # The store has them.
        if size := sum(map(self._remove, old)):
            self._note("cache", "downloads", size)

    def _left_behind(self) -> Iterator[Path]:
        for path in (*(self.home / "scratch").glob("*"), *(self.home / "cache").glob(".*.partial")):
            if (
                path.name.startswith("dataset-")
                or time.time() - path.stat().st_mtime > LEFT_SECONDS
            ):
                yield path

    def _remove(self, path: Path) -> int:
        """Remove a file or a folder, and return its bytes. A file with several names counts once."""
        stats = [
            file.lstat()
            for file in (path.rglob("*") if path.is_dir() else [path])
            if not file.is_dir()
        ]
        size = sum(stat.st_size for stat in stats if stat.st_ino not in self._counted)
        self._counted |= {stat.st_ino for stat in stats}
        if not self.dry_run:
            discard(path)
        return size


def dataset_being_registered(home: Home) -> str | None:
    """Return the name of a dataset that some process is registering now."""
    for path in (home / "locks").glob("dataset-*"):
        if is_held(path):
            return path.name.removeprefix("dataset-")
    return None


def _newest_intact(
    storage: Storage, folder: str, files: Collection[str]
) -> checkpoint_files.CheckpointId:
    """Find the checkpoint that a resumed run would load.

    Raises:
        DamagedFile: If there is none.
    """
    for one in reversed(
        checkpoint_files.parse_names(
            name.removesuffix(f"/{checkpoint_files.MARKER}") for name in files
        )
    ):
        checksums = (
            checkpoint_files.checksums_in(
                storage.read(f"{folder}/{one.name}/{checkpoint_files.MARKER}")
            )
            or {}
        )
        paths = {f"{one.name}/{name}": checksum for name, checksum in checksums.items()}
        if paths and all(
            path in files and storage.checksum(f"{folder}/{path}") == checksum
            for path, checksum in paths.items()
        ):
            return one
    raise DamagedFile(f"None of those in {folder} is intact.")


def _is_live(record: Record) -> bool:
    """Tell whether a run is unfinished. The job of an interrupted run may well be going on."""
    return record.status in UNFINISHED
