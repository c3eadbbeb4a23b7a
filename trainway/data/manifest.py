"""What a dataset version consists of."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from trainway.files import check_format, digest_of

FORMAT = 1
SPLITS = ("train", "val", "test")


class File(NamedTuple):
    sha256: str
    size: int


class Sample(NamedTuple):
    path: str
    row: int | None  # for a file that holds many samples
    label: str
    split: str

    @property
    def id(self) -> str:
        return self.path if self.row is None else f"{self.path}#{self.row}"


@dataclass(frozen=True)
class Manifest:
    kind: str
    files: dict[str, File]
    samples: list[Sample] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.to_json())

    def content_of(self, sample: Sample) -> str:
        """What identifies a sample whatever its file is called."""
        sha256 = self.files[sample.path].sha256
        return sha256 if sample.row is None else f"{sha256}#{sample.row}"

    def to_json(self) -> dict[str, Any]:
        parts = {"files": self.files, "samples": self.samples, "classes": self.classes}
        return {"format": FORMAT, "kind": self.kind} | parts

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Manifest:
        check_format(stored, FORMAT, "The dataset's manifest")
        files = {path: File(*entry) for path, entry in stored["files"].items()}
        samples = [Sample(*entry) for entry in stored["samples"]]
        return cls(stored["kind"], files, samples, stored["classes"])


@dataclass
class Findings:
    """What registration has to say about a source. It is not part of the digest."""

    skipped: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def skip(self, path: str, reason: str) -> None:
        self.skipped.append({"path": path, "reason": reason})
