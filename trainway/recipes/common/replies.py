"""The requests and replies of the programs that the driver calls as subprocesses."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from trainway.evaluation.paired import PairedResult
    from trainway.evaluation.rows import Row
    from trainway.spec.migrations import Tree


class AuditReply(TypedDict):
    """The samples whose probabilities `audit` has saved, in order, and a sentence on its method."""

    ids: list[str]
    method: str


class TimedRows(TypedDict):
    """A model's results on the held-out split, and the time that they took."""

    rows: list[Row]
    seconds: float


class ExportReply(TypedDict):
    """The file that an exporter has written, and the results of both models."""

    file: str
    original: TimedRows
    export: TimedRows


class MetricsSource(TypedDict, total=False):
    """Where a user's metrics are: in a `recipe` with its `args`, or else among a spec's `metrics`."""

    recipe: str
    args: Tree
    metrics: dict[str, str]
    classes: list[str]
    multi_label: bool


class PairedArguments(TypedDict):
    """The arguments of `paired.compare` that follow the rows."""

    metric: str
    lower_is_better: bool
    confidence: float
    groups: dict[str, str]


class MetricsReply(TypedDict):
    """A user's metrics by role, and the test against the champion or the `trouble` that stopped it."""

    scores: dict[str, dict[str, float]]
    paired_test: PairedResult | None
    trouble: str | None
