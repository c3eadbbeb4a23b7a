"""`client.data`: registering, listing and comparing dataset versions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trainway.client import drafts
from trainway.client.arguments import Overrides, PathLike, override_lines
from trainway.client.internal import internal
from trainway.core.home import Home
from trainway.core.progress import Progress, silent
from trainway.data.labels.relabel import relabel
from trainway.data.report import report_text
from trainway.data.report.previews import SamplePreview, preview_samples
from trainway.data.report.summary import MAX_LISTED
from trainway.data.store import difference
from trainway.data.store.difference import Difference
from trainway.data.store.versions import Store, Version
from trainway.recipes.data_kinds import kind_named, register
from trainway.recipes.image.data.pictures import small_jpeg
from trainway.spec.load import data_settings
from trainway.targets.worker_plans import plan_for


class Datasets:
    """`client.data`: the home's datasets."""

    def __init__(self, home: Home) -> None:
        self._home, self._store = home, Store(home)

    def register(
        self,
        source: PathLike,
        name: str,
        *,
        kind: str | None = None,
        overrides: Overrides | None = None,
        progress: Progress = silent,
        **settings: Any,
    ) -> Version:
        """Make a version of a folder, an archive, a table or a URL, unless its content is one.

        Args:
            kind: `images`, `boxes`, `masks`, `text`, `table` or `files`. By default, its files decide.
            overrides: Further settings, which may leave out `data.`.
            progress: Is called with a label, the work done and the total.
            settings: Keys of a spec's `data`, such as `label="churn"`.
        """
        data = data_settings(
            {"source": os.fspath(source), "name": name, **settings}, override_lines(overrides)
        )
        return register(
            self._home, name, data, kind, progress, plan_for(self._home, data.dask, data.workers)
        )

    def get(self, name: str) -> Version:
        """Find `NAME:VERSION`, or a dataset's newest version, with its report.

        Raises:
            BadInput: If there is no such version.
        """
        return self._store.find(name)

    def list(self, warn: Callable[[str], object] = lambda _: None) -> list[Version]:
        """List all versions, by name and then oldest first. `warn` is called for each damaged one."""
        for damage in self._store.damaged_versions():
            warn(f"Warning: {damage}")
        return [version for name in self._store.names() for version in self._store.versions(name)]

    def diff(self, name: str, first: int | str, second: int | str) -> Difference:
        """List the samples and classes that changed between two versions."""
        return difference.compare_versions(self._store, name, str(first), str(second), kind_named)

    @internal
    def contact_sheet(self, version: Version) -> Path | None:
        """Return the path of an image with samples of each class, if the dataset has one."""
        sheet = self._store.sheet(version.digest)
        return sheet if sheet.exists() else None

    def samples(self, version: Version, ids: Iterable[str]) -> Sequence[SamplePreview]:
        """Load the samples with these ids, each with its label and its image, text, chat or table row."""
        return preview_samples(self._home, kind_named(version.kind), version.digest, ids)

    def relabel(self, version: Version | str, labels: Mapping[str, str | Sequence[str]]) -> Version:
        """Make the next version of a dataset, with corrected labels. Its source is not changed.

        Args:
            version: `NAME:VERSION`, in which the samples have these ids. If there is a newer one,
                they are found in that, and the new version is made from it.
            labels: By a sample's id, its class; or for multi-label data, a list of them.

        Raises:
            BadInput: If a sample or a class is unknown, or nothing would change.
        """
        found = self.get(version) if isinstance(version, str) else version
        return relabel(self._store, kind_named(found.kind), found, labels)

    @internal
    def keep_upload(self, name: str, content: bytes) -> Path:
        """Store an uploaded file in the home, and return its path for `register` or `predict`."""
        return drafts.keep_upload(self._home, name, content)

    @staticmethod
    @internal
    def report(version: Version) -> tuple[dict[str, object], Sequence[report_text.Grid]]:
        """Return a version's report in words: its facts by title, and its tables of classes and columns."""
        return report_text.facts(version, examples=MAX_LISTED), report_text.grids(version)

    @staticmethod
    @internal
    def thumbnail(content: bytes) -> bytes | None:
        """Make a small JPEG of an image file, or return None if it is no image."""
        return small_jpeg(content)
