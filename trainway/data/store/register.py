"""Turning a source into a dataset version."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trainway.core.caches import discard, read_cached, write_cached
from trainway.core.errors import BadInput
from trainway.core.files import digest_of, read_json_or
from trainway.core.home import Home
from trainway.core.progress import Progress, silent
from trainway.data.formats.probe import SourceProbe
from trainway.data.kind import DataKind
from trainway.data.report.findings import Findings
from trainway.data.sources import fetcher
from trainway.data.store.context import IngestContext
from trainway.data.store.ingest import ingest
from trainway.data.store.versions import CLEANING_LOCK, Store, Version
from trainway.execution.workers import Plan
from trainway.spec.fields import DATASET_VERSION
from trainway.spec.migrations import in_first_spelling
from trainway.spec.model import Data

READERS = 6  # Raise it when the same source would be read otherwise, so that it is read again.
WITHOUT_EFFECT_ON_CONTENT = {"dask", "workers", "shards"}


def register_source(
    home: Home,
    name: str,
    data: Data,
    kinds: Sequence[DataKind],
    progress: Progress = silent,
    plan: Plan | None = None,
    held_out: bool = False,
    folder: Path | None = None,
) -> Version:
    """Return the version that holds this source's content, which is new only if the content is.

    Of several `kinds`, it is the first that detects the source. With `held_out` it is for scoring only, so it needs no
    training split, and none is made. Dask workers in batch jobs need a `plan`. Given a `folder`, that is read,
    and `data.source` only says where it came from.
    """
    store = Store(home)
    if isinstance(data.source, str) and DATASET_VERSION.fullmatch(data.source):
        version = store.find(data.source)
        # A kind without samples reads any version as plain files.
        if any(not kind.has_samples or kind.name == version.kind for kind in kinds):
            store.require_unchanged(version.digest)
            return version
        if version.splits or not store.has_bytes_of(version.digest):
            cause = f"{data.source} holds {version.kind}, and this recipe needs {kinds[0].name}."
            raise BadInput(cause, code="dataset.wrong_kind")
        # Plain files are read like a folder. The result must not become their own next version.
        folder = store.lay_out_files(version.digest)
        data = data.model_copy(update={"source": f"{version.name}:{version.version}", "copy": True})
        name = f"{name[:80]}-{kinds[0].name}" if name == version.name else name
    findings = Findings()
    plan = plan or Plan(data.dask, data.workers)
    source = fetcher.fetch(
        str(folder) if folder else data.source, home / "downloads", findings, progress
    )
    if source.archive and not data.copy:
        cause = "data.copy=false needs files that can be read where they are, and not an archive."
        raise BadInput(cause, "Unpack it, and give the folder.", code="source.needs_copy")
    with _lock_scratch_folder(home, name) as scratch:
        settings = data.model_dump(exclude=WITHOUT_EFFECT_ON_CONTENT)
        # A new setting alone must change no key.
        settings = in_first_spelling(settings, "data.")
        listed = [source.fingerprint(), findings.published(), findings.files_left_out]
        corrections: dict[str, object] = read_json_or(store.path_of_corrections(name), {})
        asked_for = kinds[0].name if len(kinds) == 1 else None
        key = digest_of([READERS, name, asked_for, held_out, settings, listed, corrections])
        seen = store.root / "seen" / f"{key}.json"
        if known := read_cached(seen):
            version = Version.model_validate(known)
            if store.is_whole(version) and store.path_of_traits(version.digest).exists():
                store.path_of_version(version).touch()
                return version
        listing = source.list_unpacked(scratch, findings, progress)
        kind = kinds[0] if asked_for else detect_kind(SourceProbe(listing, data), kinds)
        with IngestContext(
            store, name, kind, data, findings, progress, plan, scratch, held_out
        ) as context:
            version = ingest(name, listing, context)
        # The fingerprint of a lone list of files says nothing about those files.
        if source.archive or not kind.may_name_outside_files or len(source.files) > 1:
            write_cached(seen, version.model_dump(mode="json"))
        return version


def detect_kind(source: SourceProbe, kinds: Sequence[DataKind]) -> DataKind:
    """Find the first of the kinds, by their `detection_order`, that detects a source."""
    in_order = sorted(kinds, key=lambda kind: kind.detection_order)
    return next(kind for kind in in_order if kind.detect(source))


@contextmanager
def _lock_scratch_folder(home: Home, name: str) -> Iterator[Path]:
    """Hold the dataset's lock, and yield its scratch folder.

    That stays if the work is cut off, so that the next registration goes on with the unpacked
    files.
    """
    scratch = home / "scratch" / f"dataset-{name}"
    with home.lock(f"dataset-{name}"):
        with home.lock(CLEANING_LOCK):  # it leaves the store alone while we hold ours
            for left in set(scratch.glob("*")) - set(scratch.glob(f"{fetcher.UNPACKED}*")):
                discard(left)
        try:
            yield scratch
        except BadInput:
            discard(scratch)
            raise
        discard(scratch)
