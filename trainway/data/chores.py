"""The work on a dataset's bytes. It is done where they are: here, or on a cluster's login node.

Arguments and results are JSON values, and folders are relative to the home.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainway.data import packing, texts
from trainway.data.register import register
from trainway.data.shards import Shards
from trainway.data.store import Store
from trainway.home import Home
from trainway.progress import Progress, silent
from trainway.runtime.answers import answer
from trainway.spec.model import Data

NEEDS = ("filelock", "httpx", "numpy", "pillow", "pydantic", "pyyaml")
THUMBNAIL = 256, 256


class Chores:
    def __init__(self, home: Home, progress: Progress = silent) -> None:
        self.store, self.progress = Store(home), progress

    def _named(self, folder: Path) -> str:
        return folder.relative_to(self.store.home.root).as_posix()

    def register(self, name: str, data: dict[str, Any], kind: str | None) -> dict[str, Any]:
        version = register(self.store.home, name, Data.model_validate(data), kind, self.progress)
        manifest = self.store.manifest(version.digest).to_json()
        return {"manifest": manifest, "skipped": version.skipped, "warnings": version.warnings}

    def pack_pictures(self, digest: str, splits: list[str], side: int | None) -> str:
        return self._named(packing.pack(self.store, digest, splits, side, self.progress))

    def pack_texts(self, digest: str, splits: list[str]) -> str:
        return self._named(texts.pack(self.store, digest, splits))

    def lay_out(self, digest: str) -> str:
        return self._named(self.store.original_layout(digest))

    def thumbnails(self, folder: str, ids: list[str]) -> list[str]:
        """PNG files, in base 64."""
        shards = Shards(self.store.home / folder)
        numbers, encoded = {id: number for number, id in enumerate(shards.ids())}, []
        for picture in (shards.picture(numbers[id]) for id in ids):
            picture.thumbnail(THUMBNAIL)
            picture.save(file := io.BytesIO(), "png", compress_level=1)
            encoded.append(base64.b64encode(file.getvalue()).decode())
        return encoded


def carry_out(home: str, chore: str, arguments: list[Any]) -> Any:
    function: Callable[..., Any] = getattr(Chores(Home(Path(home))), chore)
    return function(*arguments)


if __name__ == "__main__":
    answer(carry_out)
