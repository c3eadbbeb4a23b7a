"""What every reader of metrics returns, and the order in which readers overrule each other."""

from __future__ import annotations

from typing import NamedTuple

# A later source overrules an earlier one. The last is `History`, and the script's MLflow calls.
SOURCES = ("wandb", "trainer_state", "csv", "tensorboard", "printed", "script")
SPLITS = ("train", "training", "val", "valid", "validation", "eval", "test")


class Point(NamedTuple):
    """The values that a script has reported for one step."""

    step: int
    values: dict[str, float]
    time: float
    is_repeated: bool = False  # An earlier attempt has put this step on the curve.


class UnreadableLog(Exception):
    """A file of metrics cannot be read any further. The message says why."""


class Curves:
    """Gives each metric's curve to one source at a time, so that no point is on it twice."""

    def __init__(self) -> None:
        self._owners: dict[str, tuple[int, float]] = {}  # the source's place, and its last step

    def reserve(self, name: str, source: str) -> None:
        """Give a metric's curve to a source before that has written any point."""
        self._owners[name] = SOURCES.index(source), 0

    def takes(self, name: str, source: str, step: int) -> bool:
        """Tell whether a source's point belongs on the metric's curve, and record that if so.

        A source that overrules the owner takes over once it is ahead of it.
        """
        place = SOURCES.index(source)
        owner, last_step = self._owners.get(name, (place, step))
        if place < owner or (place > owner and step <= last_step):
            return False
        self._owners[name] = place, step
        return True
