"""What registration reports about a source, and what became of each input that is no sample."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from typing import TypedDict

from trainway.data.report.schema import DatasetReport

EXAMPLES_KEPT = 10


class SkipReason(str, Enum):
    """Why a file or a row is left out. `input_counts.py` has the limit of each."""

    UNREADABLE = "unreadable"
    IMAGE_UNREADABLE = "naming an unreadable image"
    AMBIGUOUS = "without a single label"
    UNLABELLED = "without a label"
    EMPTY = "without a text"
    TO_PREDICT = "not meant to have a label"
    REPEATED = "repeated"
    NOT_DATA = "not data"
    HIDDEN = "hidden or left by the system"


class PublishedFindings(TypedDict):
    """The part of the findings that a version keeps."""

    skipped: list[dict[str, str]]
    warnings: list[str]
    report: DatasetReport


@dataclass
class Findings:
    """The warnings, report and skipped inputs that a registration collects.

    None of this is part of a version's digest.
    """

    skipped: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    report: DatasetReport = field(default_factory=DatasetReport)

    files_left_out: Counter[SkipReason] = field(default_factory=Counter)
    rows_left_out: Counter[SkipReason] = field(default_factory=Counter)
    examples: dict[SkipReason, list[str]] = field(default_factory=dict)
    rows_read: int = 0
    tables_read: set[str] = field(default_factory=set)

    def skip(self, path: str, reason: str, outcome: SkipReason = SkipReason.UNREADABLE) -> None:
        """Record a file that is left out."""
        self.files_left_out[outcome] += 1
        self._list(path, reason, outcome)

    def skip_row(self, row: str, reason: str, outcome: SkipReason) -> None:
        """Record a row that was read, and is left out."""
        self.rows_left_out[outcome] += 1
        self._list(row, reason, outcome)

    def _list(self, path: str, reason: str, outcome: SkipReason) -> None:
        self.skipped.append({"path": path, "reason": reason})
        if len(examples := self.examples.setdefault(outcome, [])) < EXAMPLES_KEPT:
            examples.append(f"{path} ({reason})")

    def note_encoding(self, name: str, encoding: str) -> None:
        """Record the encoding of a file, if it is one of text."""
        if encoding:
            self.report.setdefault("encodings", {})[name] = encoding

    def doubt(self, warning: str) -> None:
        """Add a warning that a model's score on this data may be too good."""
        self.warnings.append(warning)
        self.report.setdefault("doubts", []).append(warning)

    def published(self) -> PublishedFindings:
        """Return the part of the findings that a version keeps."""
        return {"skipped": self.skipped, "warnings": self.warnings, "report": self.report}
