"""What a deletion would remove. It is listed first, and carried out afterwards."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from trainway.models.registry import Registry
from trainway.runs.run import Run

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion


@dataclass(frozen=True)
class Item:
    """One thing that a deletion removes, with the function that does it."""

    where: str  # home, MLflow, Prefect or target
    what: str
    remove: Callable[[], object] = field(repr=False)  # which is safe to repeat
    bytes: int | None = None


class ItemJson(TypedDict):
    """An `Item` as `--json` prints it."""

    where: str
    what: str
    bytes: int | None


class DeletionJson(TypedDict):
    """A `Deletion` as `--json` prints it."""

    subject: str
    deleted: bool
    items: list[ItemJson]
    notes: list[str]


@dataclass
class Deletion:
    """The plan of a deletion. Nothing is removed until `carry_out` is called.

    What names the thing goes last, so a deletion that was cut off is finished by asking for it again.

    Attributes:
        subject: Like `the run ID`.
        items: Each has `where`, `what` and, if that is known, its `bytes`.
        notes: What stays, and why.
    """

    subject: str
    items: list[Item]
    notes: list[str] = field(default_factory=list)
    # Held meanwhile. It refuses, if the thing has come into use since it was listed.
    guard: Callable[[], AbstractContextManager[object]] = field(default=nullcontext, repr=False)
    is_done: bool = False

    def carry_out(self) -> None:
        """Remove the items in order, or raise `BadInput` if the subject has come into use."""
        with self.guard():
            for item in self.items:
                item.remove()
        self.is_done = True

    def to_dict(self) -> DeletionJson:
        """Return the deletion as `--json` prints it."""
        items = [ItemJson(where=one.where, what=one.what, bytes=one.bytes) for one in self.items]
        return {
            "subject": self.subject,
            "deleted": self.is_done,
            "items": items,
            "notes": self.notes,
        }


def size_of(paths: Iterable[Path]) -> int:
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return sum(file.lstat().st_size for file in files if file.is_file())


def kept_models(registry: Registry) -> Iterator[ModelVersion]:
    return (version for name in registry.names() for version in registry.versions(name))


def reference_of(version: ModelVersion) -> str:
    return f"{version.name}/{version.version}"


def remove_from_target(run: Run, folder: str) -> None:
    with run.target.in_use():
        run.target.storage.remove(folder)
