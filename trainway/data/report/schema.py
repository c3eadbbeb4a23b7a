"""The keys of a dataset version's report."""

from typing import Literal, TypedDict

PairsKey = Literal["duplicates", "leaks", "two_labels", "split_groups"]


class Pairs(TypedDict):
    """How many samples repeat another, with `examples` that each pair two ids."""

    count: int
    examples: list[list[str]]


class Imbalance(TypedDict):
    """The ratio of training samples between the `largest` class and the `smallest`."""

    ratio: float
    largest: str
    smallest: str


class InputCounts(TypedDict):
    """The counts of a source's files or rows that were used and left out.

    `left_out` goes by reason.
    """

    total: int
    used: int
    left_out: dict[str, int]


class ColumnFacts(TypedDict):
    """One column of a table, with its counts of missing and of distinct values."""

    name: str
    kind: str
    missing: int
    distinct: int


class Leak(TypedDict):
    """A column that gives the label away, the property that it does so `by`, and its `skill`."""

    column: str
    kind: str
    by: str
    skill: float


class DatasetReport(TypedDict, total=False):
    """What registration has found out about a version.

    A new kind of data declares keys of its own in a subclass, and writes them through
    `cast(ItsReport, context.report)`. A version stores every key, whether it is declared or not.
    """

    task: str
    id: str  # the column that identifies rows
    group: str  # what groups the samples
    encodings: dict[str, str]  # by file
    inputs: dict[str, InputCounts]  # for `files`, any `rows`, and any unit of the kind's own
    duplicates: Pairs
    leaks: Pairs
    two_labels: Pairs
    split_groups: Pairs
    imbalance: Imbalance
    doubts: list[str]
    corrections: str
    corrected_from: int
    # Whatever else a kind wants shown. A key is its title, with underscores for spaces.
    facts: dict[str, str | int | dict[str, int]]
    by_class: dict[str, dict[str, float]]  # by class, and then by key
    # Images.
    levels: list[float]
    sizes: dict[str, dict[str, int]]  # the `min`, `median` and `max` of each side
    # Tables.
    label: str
    columns: list[ColumnFacts]
    leaking_columns: list[Leak]
    early_rows: int
