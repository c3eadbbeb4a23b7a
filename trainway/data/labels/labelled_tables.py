"""Reading each row's label, split and group, in one way for images, texts and tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from trainway.core.errors import BadInput, suggest
from trainway.data.formats import cells, label_studio
from trainway.data.formats.footers import Footers, find_footers
from trainway.data.formats.table import Row, Table, key_of
from trainway.data.labels import tags
from trainway.data.labels.bins import INTERVAL, are_bins
from trainway.data.labels.label_cells import (
    UNLABELLED_WORDS,
    is_unlabelled,
    label_key,
    labels_in,
    tags_in,
    tidy_label,
)
from trainway.data.report.findings import Findings, SkipReason
from trainway.data.splits.split_columns import BARE_FLAGS, SplitColumns, find_split_columns
from trainway.data.store.context import IngestContext

# What competitions fill their hidden labels with.
PLACEHOLDERS = ("0", "-1", "0.5", "-100", tags.NO_TAGS)
FEW_TOTALS = 3  # rows, which are taken for totals without being added up
MAX_CHANCE = 1e-4  # that a held-out split would have only that label, for it to be a placeholder


class LabelledRow(NamedTuple):
    """A table's row with its label, split and group."""

    line: int
    cells: Row
    label: str  # as it is written, or by its name if the table numbers its classes
    split: str
    group: str


class Skip(NamedTuple):
    """The reason for which a row is left out, and the outcome that it is counted under."""

    reason: str
    outcome: SkipReason


class LabelledTable:
    """A table with a column of labels; or without one, for texts that are only modelled.

    Args:
        table: The table.
        label: The column of labels, in any letter case.
        split: The split of the rows, unless a column gives it.
        group: The value of `data.group`, if that is a column.
        features: The keys of the columns that are no flags of splits, though called like `train`.
        separator: For multi-label data, the pattern between a cell's tags.
    """

    def __init__(
        self,
        table: Table,
        label: str | None,
        split: str,
        group: str | None,
        features: Collection[str] = (),
        separator: str | None = None,
    ) -> None:
        self.features, self.separator = features, separator
        self.table, self.name, self.split = table, table.name, split
        self.label_column = table.column(label, "data.label") if label else None
        self.group_column = table.column(group, "data.group") if group else None
        self.is_group_found = False  # and not set by the user, so that a row may have none
        self.placeholders: dict[str, str] = {}  # by split
        self.warnings: list[str] = []
        self._label_in = lru_cache(maxsize=4096)(self._parse_label)

    @cached_property
    def split_columns(self) -> SplitColumns:
        """The columns that give each row's split."""

        def labelled_rows() -> Iterator[tuple[int, Row]]:
            return (found for found in self.table.rows if isinstance(self._label_of(*found), str))

        candidates = [column for column in self.table.columns if column != self.label_column]
        return find_split_columns(self.table, candidates, labelled_rows, self.features)

    def rows(self, findings: Findings | None = None) -> Iterator[LabelledRow]:
        """Yield the rows that have a label.

        With `findings`, all are counted and the others listed.
        """
        for line, row in self.table.rows:
            label = self._annotations.get(line) or self._label_of(line, row)
            split = self.split_columns.of(row) or self.split
            if isinstance(label, str) and split in self.placeholders:
                label = Skip(f"its label, {label}, is a placeholder", SkipReason.TO_PREDICT)
            if findings:
                findings.rows_read += 1
            if isinstance(label, str):
                yield LabelledRow(line, row, label, split, self._group_of(line, row))
            elif findings:
                is_hidden = label.outcome == SkipReason.UNLABELLED and split == "test"
                outcome = SkipReason.TO_PREDICT if is_hidden else label.outcome
                findings.skip_row(f"{self.name}#{line}", label.reason, outcome)
        if findings:
            findings.warnings += self.warnings + self._footers.warnings

    def has_labels(self) -> bool:
        """Tell whether any row has a label."""
        labels = (self._label_of(line, row) for line, row in self.table.rows)
        return any(
            one != tags.NO_TAGS if isinstance(one, str) else one.outcome == SkipReason.AMBIGUOUS
            for one in labels
        )

    def _label_of(self, line: int, row: Row) -> str | Skip:
        if not self.label_column:
            return ""
        if cells.is_total(row) and self._has_totals:
            return Skip("it is a row of totals", SkipReason.NOT_DATA)
        if line in self._footers.reasons and not cells.is_total(row):
            return Skip(self._footers.reasons[line], SkipReason.NOT_DATA)
        try:
            return self._label_in(row[self.label_column])
        except IndexError as error:
            names = self.table.class_names[self.label_column]
            cause = f"{self.name}, row {line}, has the label {row[self.label_column]}."
            raise BadInput(cause, suggest("", names), code="label.unknown_class_number") from error
        except ValueError as error:
            cell = row[self.label_column][:80]
            raise BadInput(
                f"{self.name}, line {line}: {self.label_column} {error}, and no list of labels: {cell}",
                'Name them, like ["car", "tree"], or give each label a column of 0 and 1.',
                code="label.not_a_list",
            ) from error

    @cached_property
    def _footers(self) -> Footers:
        return find_footers(self.table, self.label_column) if self.label_column else Footers()

    @cached_property
    def _has_bins(self) -> bool:
        rows = (row for line, row in self.table.rows if line not in self._footers.reasons)
        if not are_bins(row[str(self.label_column)] for row in rows if not cells.is_total(row)):
            return False
        self.warnings.append(
            f"The labels in brackets in {self.name} are taken as ranges, each of which is a class, "
            "and not as lists of two labels."
        )
        return True

    @cached_property
    def _has_totals(self) -> bool:
        count = sum(cells.is_total(row) for _, row in self.table.rows)
        if count <= FEW_TOTALS or cells.are_totals(row for _, row in self.table.rows):
            return True
        self.warnings.append(
            f"{count:,} rows of {self.name} begin like a row of totals, but are taken as data, "
            "since they are not the sums of the rows beside them."
        )
        return False

    def _parse_label(self, cell: str) -> str | Skip:
        if self.separator and label_key(cell) not in UNLABELLED_WORDS:
            named = self.table.class_names.get(self.label_column or "")
            found = tags_in(cell, self.separator)
            return tags.to_label(
                named[int(tag)] if named and tag.isdecimal() else tag for tag in found
            )
        labels = labels_in(cell)
        if len(labels) > 1 and INTERVAL.fullmatch(cell.strip()) and self._has_bins:
            return cell
        if len(labels) > 1:
            return Skip(f"it has several labels: {', '.join(labels[:5])}", SkipReason.AMBIGUOUS)
        if not labels and cells.tidy(cell) not in ("", "[]"):
            reason = f"its label, {cells.tidy(cell)}, counts as a missing value"
            return Skip(reason, SkipReason.UNLABELLED)
        names = self.table.class_names.get(self.label_column or "")
        if labels and names and (number := tidy_label(labels[0])).removeprefix("-").isdecimal():
            labels = [names[int(number)]] if int(number) >= 0 else []
        return labels[0] if labels else Skip("it has no label", SkipReason.UNLABELLED)

    def _group_of(self, line: int, row: Row) -> str:
        if not (column := self.group_column):
            return ""
        if is_unlabelled(row[column]) and self.is_group_found:
            return ""
        if is_unlabelled(row[column]):
            raise BadInput(
                f"{self.name}, line {line}, has no {column}, which is data.group.",
                code="split.missing_group",
            )
        return label_key(row[column])

    @cached_property
    def _annotations(self) -> dict[int, Skip]:
        """The rows of a Label Studio export that do not count, by line.

        Of each task, one row stays and gives the commonest label.
        """
        if not (self.label_column and label_studio.is_export(self.table)):
            return {}
        tasks: dict[str, dict[int, str]] = {}
        for line, row in self.table.rows:
            if isinstance(label := self._label_of(line, row), str):
                tasks.setdefault(row["id"], {})[line] = label_key(label)
        skips: dict[int, Skip] = {}
        for labels in tasks.values():
            (winner, votes), *others = Counter(labels.values()).most_common(2)
            kept = next(line for line in labels if labels[line] == winner)
            another = Skip("another annotation of its task is used", SkipReason.REPEATED)
            skips |= {line: another for line in labels if line != kept}
            if others and others[0][1] == votes:
                skips[kept] = Skip("its annotations disagree", SkipReason.AMBIGUOUS)
        return skips


def find_labelled_tables(
    tables: list[Table], label: str | None, splits: Mapping[str, str], context: IngestContext
) -> list[LabelledTable]:
    """Wrap those of a source's tables that have labels, training first, and report the others.

    Raises:
        BadInput: If none has any, or a part of the training data calls the column otherwise.
    """
    if not tables:
        return []
    findings, group = context.findings, context.data.group_rule
    named = [table for table in tables if not label or table.has(label)]
    if not named:
        tables[0].column(str(label), "data.label")
    # Where files give the splits, a column called `test` does not.
    is_split = any(splits[table.name] != "train" for table in named)
    features = set(BARE_FLAGS if is_split else map(key_of, context.data.columns))
    separator = None
    if label and context.data.multi_label:
        by_table = ((table, table.column(label, "")) for table in named)
        separator = tags.separator_of(row[c] for table, c in by_table for _, row in table.rows)
    found = []
    for table in tables:
        if table not in named:
            if len(table.columns) == len(named[0].columns) and _shares_columns(table, named[0]):
                table.column(str(label), "")
            findings.skip(table.name, f"it has no column {label}", SkipReason.TO_PREDICT)
            if splits[table.name] != "test":
                findings.warnings.append(f"{table.name} is left out: it has no column {label}.")
            continue
        has_group = group is not None and any(other.has(group) for other in named)
        labelled = LabelledTable(
            table, label, splits[table.name], group if has_group else None, features, separator
        )
        if labelled.has_labels():
            found.append(labelled)
        else:
            findings.skip(table.name, "none of its rows has a label", SkipReason.TO_PREDICT)
            findings.warnings.append(f"{table.name} is left out: none of its rows has a label.")
    if not found:
        raise BadInput(
            f"{named[0].name} has no row with a {label or 'text'}.", code="label.no_labelled_rows"
        )
    if label and not context.held_out:
        _find_placeholders(found, findings)
    for labelled in found:
        findings.tables_read.add(labelled.name)
        findings.warnings += labelled.table.warnings() + labelled.split_columns.warnings
    return sorted(found, key=lambda labelled: labelled.split != "train")


def _shares_columns(table: Table, other: Table) -> bool:
    """Tell whether two tables share all columns but one, which is then the label renamed."""
    return sum(not other.has(column) for column in table.columns) == 1 < len(table.columns)


def _find_placeholders(tables: list[LabelledTable], findings: Findings) -> None:
    """Mark the held-out splits whose labels are all 0 or -1, unlike the training split's, as unlabelled."""
    for table in tables:
        for split, (label, count) in _constant_splits(table).items():
            trained = Counter(
                label_key(row.label) == label
                for one in tables
                for row in one.rows()
                if row.split == "train"
            )
            if not trained or (trained[True] / trained.total()) ** count >= MAX_CHANCE:
                continue
            if label in PLACEHOLDERS:
                table.placeholders[split] = label
                findings.warnings.append(
                    f"All {count:,} {split} rows of {table.name} have the label {label}, "
                    "so it is taken for a placeholder, and they are left out."
                )
            elif count > 1:
                findings.warnings.append(
                    f"All {count:,} {split} rows of {table.name} have the label {label}. "
                    "If that is a placeholder, leave those cells empty."
                )


def _constant_splits(table: LabelledTable) -> dict[str, tuple[str, int]]:
    """Find the held-out splits that have a single label, which may be a placeholder, with their size."""
    if table.split == "train" and not table.split_columns.by_column:
        return {}
    labels: dict[str, Counter[str]] = {"val": Counter(), "test": Counter()}
    for row in table.rows():
        if row.split in labels and len(labels[row.split]) < 2:
            labels[row.split][label_key(row.label)] += 1
    return {split: counts.most_common(1)[0] for split, counts in labels.items() if len(counts) == 1}


def warn_of_minus_one(classes: list[str], findings: Findings) -> None:
    """Warn if -1 may mean that a row has no label.

    Beside 0 and 1 it may be the negative class, but beside 0, 1 and 2 hardly.
    """
    if {"-1", "0", "1", "2"} <= set(classes) and "-2" not in classes:
        findings.warnings.append(
            "-1 is taken as a class. If it means that a row has no label, leave those cells empty."
        )
