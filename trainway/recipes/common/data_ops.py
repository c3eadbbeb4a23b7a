"""The work on a dataset's bytes. It is done where they are: here, or on a cluster's login node.

Arguments and results are JSON values, and folders are relative to the home.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainway.core.errors import DamagedFile
from trainway.core.files import read_json
from trainway.core.home import Home
from trainway.core.progress import Progress, silent
from trainway.data.store.register import register
from trainway.data.store.versions import Store
from trainway.execution.workers import DASK_NEEDS, Plan
from trainway.recipes.image.data import packing
from trainway.recipes.image.data.shards import Shards
from trainway.recipes.language import texts
from trainway.recipes.tabular import tables
from trainway.runtime.replies import reply_to_call
from trainway.spec.model import Data

NEEDS: tuple[str, ...] = ("filelock", "httpx", "numpy", "pillow", "pydantic", "pyyaml", "pyarrow")
NEEDS += (
    *DASK_NEEDS,
    "dask-jobqueue",
    "charset-normalizer",
    "fsspec",
    "pillow-heif",
    "python-calamine",
)
THUMBNAIL = 256, 256


class DataOps:
    def __init__(self, home: Home, progress: Progress = silent, plan: Plan | None = None) -> None:
        self.store, self.progress, self.plan = Store(home), progress, plan

    @contextmanager
    def _noticing_damage(self, digest: str) -> Iterator[None]:
        try:
            yield
        except DamagedFile:
            self.store.forget_damaged(digest)
            raise

    def _named(self, folder: Path) -> str:
        return folder.relative_to(self.store.home.root).as_posix()

    def register(
        self, name: str, data: dict[str, Any], kind: str | None, held_out: bool
    ) -> dict[str, Any]:
        settings = Data.model_validate(data)
        store = self.store
        version = register(store.home, name, settings, kind, self.progress, self.plan, held_out)
        sheet = store.sheet(version.digest)
        return {
            "manifest": store.manifest(version.digest).to_json(),
            "traits": read_json(store.path_of_traits(version.digest)),
            "findings": version.model_dump(include={"skipped", "warnings", "report"}),
            "sheet": base64.b64encode(sheet.read_bytes()).decode() if sheet.exists() else None,
        }

    def pack_images(
        self,
        digest: str,
        splits: list[str],
        side: int | None,
        form: str = "auto",
        without: Sequence[str] = (),
    ) -> str:
        with self._noticing_damage(digest):
            folder = packing.pack(
                self.store, digest, splits, side, self.progress, form, self.plan, without
            )
        return self._named(folder)

    def pack_table(self, digest: str, splits: list[str], without: Sequence[str] = ()) -> str:
        with self._noticing_damage(digest):
            return self._named(tables.pack(self.store, digest, splits, without))

    def pack_texts(self, digest: str, splits: list[str], without: Sequence[str] = ()) -> str:
        with self._noticing_damage(digest):
            return self._named(texts.pack(self.store, digest, splits, without))

    def lay_out(self, digest: str) -> str:
        with self._noticing_damage(digest):
            return self._named(self.store.original_layout(digest))

    def thumbnails(self, folder: str, ids: list[str]) -> list[str]:
        """PNG files, in base 64."""
        shards = Shards(self.store.home / folder)
        numbers = {id: number for number, id in enumerate(shards.ids())}
        encoded = []
        for image in (shards.image(numbers[id]) for id in ids):
            image.thumbnail(THUMBNAIL)
            image.save(file := io.BytesIO(), "png", compress_level=1)
            encoded.append(base64.b64encode(file.getvalue()).decode())
        return encoded


def dispatch(home: str, chore: str, arguments: list[Any], plan: dict[str, Any]) -> Any:
    """Run the method of `DataOps` that `chore` names. The protocol fixes that argument's name."""
    function: Callable[..., Any] = getattr(DataOps(Home(Path(home)), plan=Plan(**plan)), chore)
    return function(*arguments)


if __name__ == "__main__":
    reply_to_call(dispatch)
