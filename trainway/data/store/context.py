"""Taking a source's files into the store, and remembering the work.

What each file turned out to be goes into a small database as the work proceeds. So a new version,
or a registration that was killed, reads only what is not known yet.
"""

from __future__ import annotations

import codecs
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trainway.core.databases import is_damaged
from trainway.core.errors import BadInput
from trainway.core.files import file_digest, require_room
from trainway.core.progress import Progress
from trainway.data.labels import tags
from trainway.data.report.findings import Findings
from trainway.data.report.schema import DatasetReport
from trainway.data.sources.listing import Entry, Listing
from trainway.data.store import objects
from trainway.data.store.manifest import File, ManifestColumns
from trainway.data.store.objects import Summarise
from trainway.data.store.versions import Store
from trainway.execution.workers import Plan, Workers, chunks
from trainway.spec.model import Data

if TYPE_CHECKING:
    from trainway.data.kind import DataKind
    from trainway.data.splits.metadata import Metadata

MANY_FILES, MANY_BYTES = 10_000, 2**30  # from which `auto` starts a local cluster
FILES_PER_TASK, BYTES_PER_TASK = 256, 32 * 2**20
TABLES = """
    pragma synchronous = off;
    create table if not exists files (stamp primary key, sha256, size) without rowid;
    drop table if exists images; -- Releases up to 0.2 kept summaries in these two.
    drop table if exists summaries;
    create table if not exists sample_summaries (sha256, kind, summary, primary key (sha256, kind));
"""


class IngestContext(ExitStack):
    """The store, settings, workers and findings with which a kind of data reads a source.

    The caller holds the dataset's lock. With `held_out`, the data is only to be scored.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        kind: DataKind,
        data: Data,
        findings: Findings,
        progress: Progress,
        plan: Plan,
        scratch: Path,
        held_out: bool = False,
    ) -> None:
        super().__init__()
        self.store, self.data, self.findings, self.progress = store, data, findings, progress
        self.kind, self.scratch, self.held_out = kind, scratch, held_out
        self.workers = self.enter_context(Workers(plan, scratch, progress))
        self.objects = store.objects if data.copy else None
        self.places: dict[str, Entry] = {}  # where the kept files came from
        # By id, a key that samples which belong together share.
        self.near_duplicates: dict[str, str] = {}
        self.metadata: Metadata = {}  # Without it, the files of rows are read again for it.
        self.traits: dict[str, object] = {}  # fields of `Traits` that `ingest` has found
        self.times = np.empty(0)  # of the samples, with `data.time`
        self.rows_used: int | None = None  # unless each sample is one
        self.report: DatasetReport = {}
        self.database = self.enter_context(
            closing(_open_database(store.root / "known" / f"{name}.sqlite"))
        )

    def encoding_entry(self) -> ManifestColumns:
        """Return the manifest's entry for the encodings that the files were read in.

        For Unicode and Windows-1252 there is none, unless `data.encoding` is set.
        """
        if self.data.encoding:
            return {"encoding": codecs.lookup(self.data.encoding).name}
        found = sorted(self.findings.report.get("encodings", {}).items())
        others = {name: one for name, one in found if not one.startswith(("utf", "cp1252"))}
        return {"encodings": others} if others else {}

    def task_entry(self) -> ManifestColumns:
        """Return the manifest's entry for `data.multi_label`.

        Unless that is set, the digest is without it.
        """
        return {"task": tags.TASK} if self.data.multi_label else {}

    def keep(self, listing: Listing) -> dict[str, File]:
        """Copy these files into the store, and return their digests and sizes by name.

        Raises:
            BadInput: If one cannot be read.
        """
        files, unreadable = self._take(listing, None, "")
        for name, reason in unreadable.items():
            raise BadInput(f"Cannot read {name}: {reason}.", code="source.unreadable_file")
        return files

    def keep_derived(self, chunks: Iterable[str]) -> File:
        """Store a text that the kind has derived from the source, even without `data.copy`.

        In the manifest, give it a name that starts with a dot, which no file of a source has.
        """
        return File(*objects.store_text(chunks, self.store.objects))

    def keep_samples(
        self, listing: Listing, summarise: Summarise, role: str = ""
    ) -> tuple[dict[str, File], dict[str, str]]:
        """Store and summarise files of one sample each.

        Return the stored files, and by name why each other one cannot be read. A kind that summarises
        files in several ways gives each further way a `role`.
        """
        return self._take(listing, summarise, role)

    def path(self, name: str, file: File) -> Path:
        """Return where to read a stored file. A damaged copy is replaced first."""
        if name not in self.places:  # It is derived, and has just been written.
            return self.store.path_of(file)
        if not self.objects:
            return Path(self.places[name].path)
        if file_digest(copy := self.store.path_of(file)) != file.sha256:
            copy.unlink()
            objects.inspect_files([(self.places[name].path, False)], self.objects)
        return copy

    def summary_of(self, file: File, role: str = "") -> bytes | None:
        """Return what `keep_samples` has remembered of a file."""
        query = "select summary from sample_summaries where sha256 = ? and kind = ?"
        row = self.database.execute(query, [file.sha256, self.kind.name + role]).fetchone()
        return row[0] if row else None

    def _take(
        self, listing: Listing, summarise: Summarise | None, role: str
    ) -> tuple[dict[str, File], dict[str, str]]:
        files = dict(self._known(listing, summarise is not None, role))
        new = [name for name in listing if name not in files]
        unreadable: dict[str, str] = {}
        if self.objects:
            needed = sum(listing[name].size for name in new if not listing[name].is_managed)
            advice = "Or set data.copy=false, which registers the files where they are."
            require_room(self.store.root, needed, "A copy of the data", advice)
        self.places |= listing
        if not summarise:
            self._inspect(listing, new, files, unreadable, role, objects.inspect_files)
        else:
            function = f"{summarise.__module__}:{summarise.__name__}"
            inspect = objects.inspect_samples
            self._inspect(listing, new, files, unreadable, role, inspect, function, True)
            # The store may hold a file that no registration under this name has summarised.
            new = [name for name in new if name in files and not self.summary_of(files[name], role)]
            self._inspect(listing, new, files, unreadable, role, inspect, function, False)
        return files, unreadable

    def _known(
        self, listing: Listing, needs_summary: bool, role: str
    ) -> Iterator[tuple[str, File]]:
        query = "select sha256, size from files where stamp = ?"
        for name, entry in listing.items():
            row = self.database.execute(query, [entry.stamp]).fetchone()
            is_held = row and (not self.objects or objects.holds(self.objects, *row))
            if is_held and (not needs_summary or self.summary_of(File(*row), role)):
                yield name, File(*row)

    def _inspect(
        self,
        listing: Listing,
        names: list[str],
        files: dict[str, File],
        unreadable: dict[str, str],
        role: str,
        function: Callable[..., list[Any]],
        *options: Any,
    ) -> None:
        size = sum(listing[name].size for name in names)
        each = max(1, min(FILES_PER_TASK, BYTES_PER_TASK * len(names) // max(1, size)))
        tasks: Iterable[Any] = (
            [(listing[name].path, listing[name].is_managed) for name in chunk]
            for chunk in chunks(names, each)
        )
        large = len(names) >= MANY_FILES or (size >= MANY_BYTES and len(names) > 1)
        done = 0
        inspected = self.workers.map(function, tasks, self.objects, *options, large=large)
        for chunk, results in zip(chunks(names, each), inspected, strict=True):
            with self.database:
                for name, result in zip(chunk, results, strict=True):
                    if isinstance(result, str):
                        unreadable[name] = result
                        files.pop(name, None)
                    else:
                        files[name] = File(*result[:2])
                        self._remember(listing[name], files[name], result[2], role)
            done += len(chunk)
            self.progress(
                f"Checking {self.kind.name}" if options else "Reading files", done, len(names)
            )

    def _remember(self, entry: Entry, file: File, summary: bytes | None, role: str) -> None:
        if not entry.path.startswith(f"{self.scratch}/embedded/"):
            self.database.execute("replace into files values (?, ?, ?)", [entry.stamp, *file])
        if summary:
            values = [file.sha256, self.kind.name + role, summary]
            self.database.execute("replace into sample_summaries values (?, ?, ?)", values)


def _open_database(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_damaged(path, thorough=True):  # as a power cut may leave it; it is only a cache
        path.unlink()
    database = sqlite3.connect(path)
    database.executescript(TABLES)
    return database
