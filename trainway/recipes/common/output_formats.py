"""The forms, besides tables, in which a recipe can write its predictions."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainway.models.config import ModelConfig
from trainway.models.predictions import Item, PredictionRow
from trainway.targets.base import Target


@dataclass(frozen=True)
class Predicted:
    """A finished prediction.

    Attributes:
        config: The model's `model.json`.
        inputs: As the user named them.
        items: Reads the items, in order.
        rows: Reads the row of each.
        target: Where the files of the items that are `there` lie.
    """

    config: ModelConfig
    inputs: Sequence[str]
    items: Callable[[], Iterator[Item]]
    rows: Callable[[], Iterator[PredictionRow]]
    target: Target | None = None

    def answered(self) -> Iterator[tuple[Item, PredictionRow]]:
        """Yield each item that could be read, with its row."""
        return (
            pair for pair in zip(self.items(), self.rows(), strict=True) if "error" not in pair[1]
        )

    def content_of(self, item: Item) -> bytes:
        """Read the file of an item."""
        if "bytes" in item:
            return base64.b64decode(item["bytes"])
        if item.get("there") and self.target:
            return self.target.storage.read(item["path"])
        return Path(item["path"]).read_bytes()


@dataclass(frozen=True)
class OutputFormat:
    """A value of `predict --output-format`.

    Attributes:
        write: Fills a new file, or an empty folder.
        suffix: The file's, or None for a folder.
        threshold: The least score of a box, unless the user gives one. None is the model's own.
        check: Refuses, before any is predicted on, the items whose answers it could not write.
    """

    write: Callable[[Predicted, Path], None]
    suffix: str | None = None
    threshold: float | None = None
    check: Callable[[Iterator[Item]], None] | None = None
