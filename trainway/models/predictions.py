"""The inputs, options and answers of a prediction, shared by the driver and its jobs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict


class Item(TypedDict, total=False):
    """One input of a model: its content in one form, or the `error` that keeps it from being read.

    A new kind of task declares keys of its own in a subclass, which its `InputReader` yields. Shared
    code passes them on untouched, and its `Scoring` gets them back with `cast(ItsItem, item)`.
    """

    input: str  # the name that its row shows
    id: str  # from a table's column of ids
    path: str
    there: bool  # The path is the target's.
    bytes: str  # in base 64
    text: str
    values: Any  # a row's cells: a list in the order of the features, or for a script by column
    rows: Any  # in place of all else, an Arrow table with `input`, `id`, `error` and the features
    error: str
    is_too_large: bool  # The error is that it is over a server's limit.
    read: Callable[[], Any]  # decodes a packed sample; such an item never leaves its process


class Answer(TypedDict, total=False):
    """What a model says of one item, or its `error`.

    A new kind of task declares keys of its own in a subclass. Each becomes a column of the output.
    """

    label: str | float | None  # a class, or a quantity
    probability: float | None
    labels: list[str] | None
    probabilities: dict[str, float] | None  # by class
    text: str | None
    embedding: list[float] | None
    unknown: list[str] | None  # the columns whose category the model never saw
    truncated: bool | None  # The model read only a part of the text.
    error: str


class PredictionRow(Answer, total=False):
    """One row of a prediction's output: an answer, with the `input` and any `id` of its item."""

    input: str
    id: str


class StoredOptions(TypedDict, total=False):
    """`PredictOptions` as a job or a model's process is sent them. Older snapshots read these keys."""

    embeddings: bool
    new_tokens: int | None
    probabilities: bool
    threshold: float | None
    blank: Answer  # a row's answer before the model has given one


@dataclass(frozen=True)
class PredictOptions:
    """What a model is asked to give for each input.

    Attributes:
        embeddings: Whether to give its features instead of its answers.
        new_tokens: How many tokens a language model generates. None is the model's default.
        probabilities: Whether to give each class's probability too.
        threshold: The least score of a detector's boxes. None is the model's own.
    """

    embeddings: bool = False
    new_tokens: int | None = None
    probabilities: bool = False
    threshold: float | None = None

    def to_json(self) -> StoredOptions:
        """Return the keys that a run's `request` and a job's `options` hold."""
        return {
            "embeddings": self.embeddings,
            "new_tokens": self.new_tokens,
            "probabilities": self.probabilities,
            "threshold": self.threshold,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> PredictOptions:
        """Read the options from a run's `request` or a job's `options`.

        Old ones lack the last two.
        """
        return cls(
            stored["embeddings"],
            stored["new_tokens"],
            stored.get("probabilities", False),
            stored.get("threshold"),
        )


def row_for(item: Item, blank: Answer, answer: Answer) -> PredictionRow:
    """Join an item's name and its answer into a row that has every column of `blank`."""
    names: PredictionRow = {}
    if "input" in item:
        names["input"] = item["input"]
    if "id" in item:
        names["id"] = item["id"]
    return {**names, **blank, **answer}
