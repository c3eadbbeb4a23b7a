"""Reading each row's label, split and group, in one way for images, texts and tables."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainway.core.errors import BadInput, suggest
from trainway.data.formats import cells, label_studio
from trainway.data.formats.footers import find_footers
from trainway.data.formats.table import Row, Table, key_of
from trainway.data.formats.text_columns import (
    TextColumns,
    distinct_values,
    object_array,
    read_text_columns,
)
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
from trainway.data.questions import Question, ask
from trainway.data.report.findings import Findings, SkipReason
from trainway.data.splits.split_columns import BARE_FLAGS, SplitColumns, find_split_columns
from trainway.data.store.context import IngestContext
from trainway.spec.model import Data

# What competitions fill their hidden labels with.
PLACEHOLDERS = ("0", "-1", "0.5", "-100", tags.NO_TAGS)
FEW_TOTALS = 3  # rows, which are taken for totals without being added up
MAX_NUMBERED_LABELS = 1000
# These usually mean no label, but may also name a class, such as North America.
DOUBTFUL_WORDS = {"na", "n/a", "nan", "nat", "null", "inf"}
MAX_CHANCE = 1e-4  # that a held-out split would have only that label, for it to be a placeholder


class LabelledRow(NamedTuple):
    """A table's row with its label, split and group."""

    line: int
    cells: Row
    label: str  # as it is written, or by its name if the table numbers its classes
    split: str
    group: str


class Selection(NamedTuple):
    """A table's rows that have a label, as arrays: their indices, lines, labels, splits and groups."""

    indices: np.ndarray
    lines: np.ndarray
    labels: np.ndarray
    splits: np.ndarray
    groups: np.ndarray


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
        data: Has the user's answers to the questions about it.
        features: The keys of the columns that are no flags of splits, though called like `train`;
            or None if no column is a feature.
        separator: For multi-label data, the pattern between a cell's tags.
        scratch: The folder for the cells of a large table.
    """

    def __init__(
        self,
        table: Table,
        label: str | None,
        split: str,
        group: str | None,
        data: Data,
        features: Collection[str] | None = None,
        separator: str | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.scratch = scratch
        self.data, self.features, self.separator = data, features, separator
        self.table, self.name, self.split = table, table.name, split
        self.label_column = table.column(label, "data.label") if label else None
        self.group_column = table.column(group, "data.group") if group else None
        self.is_group_found = False  # and not set by the user, so that a row may have none
        self.placeholders: dict[str, str] = {}  # by split
        self.warnings: list[str] = []

    @cached_property
    def cells(self) -> TextColumns:
        """The cells of all rows. Without a label, long ones are shortened, since a corpus may be vast."""
        return read_text_columns(
            self.table, None if self.label_column else [self.group_column or ""], self.scratch
        )

    @cached_property
    def split_columns(self) -> SplitColumns:
        """The columns that give each row's split."""
        candidates = [column for column in self.table.columns if column != self.label_column]
        labelled = self.cells.take(np.flatnonzero(_are_labels(self._written_labels)))
        return find_split_columns(self.name, labelled, candidates, self.features, self.data)

    @cached_property
    def splits(self) -> np.ndarray:
        """Each row's split."""
        return self.split_columns.of(self.cells, self.split)

    def select(self, findings: Findings | None = None) -> Selection:
        """Choose the rows that have a label. With `findings`, all are counted and the others listed."""
        labels, lines = self._written_labels.copy(), self.cells.lines
        for index, skip in self._annotations.items():
            labels[index] = skip
        for split in self.placeholders:
            for index in np.flatnonzero((self.splits == split) & _are_labels(labels)).tolist():
                labels[index] = Skip(
                    f"its label, {labels[index]}, is a placeholder", SkipReason.TO_PREDICT
                )
        is_kept = _are_labels(labels)
        if findings:
            findings.rows_read += len(labels)
            for index in np.flatnonzero(~is_kept).tolist():
                reason, outcome = labels[index]
                if outcome == SkipReason.UNLABELLED and self.splits[index] == "test":
                    outcome = SkipReason.TO_PREDICT
                findings.skip_row(f"{self.name}#{lines[index]}", reason, outcome)
            findings.warnings += self.warnings
        kept = np.flatnonzero(is_kept)
        return Selection(kept, lines[kept], labels[kept], self.splits[kept], self._groups_of(kept))

    def rows(self, findings: Findings | None = None) -> Iterator[LabelledRow]:
        """Yield the rows that `select` chooses, one at a time."""
        chosen = self.select(findings)
        # Without labels every row is chosen, and its cells are read again in full.
        rows = self.cells.rows(chosen.indices.tolist()) if self.label_column else self.table.rows
        for (line, row), *about in zip(
            rows, chosen.labels, chosen.splits, chosen.groups, strict=True
        ):
            yield LabelledRow(line, row, *about)

    def has_labels(self) -> bool:
        """Tell whether any row has a label."""
        return any(
            one != tags.NO_TAGS if isinstance(one, str) else one.outcome == SkipReason.AMBIGUOUS
            for one in self._written_labels
        )

    @cached_property
    def _written_labels(self) -> np.ndarray:
        """Each row's label, or the `Skip` that says why it has none."""
        labels = np.full(len(self.cells), "", object)
        if not (column := self.label_column):
            return labels
        is_data = np.ones(len(labels), bool)
        for index, reason in self._not_data.items():
            labels[index], is_data[index] = Skip(reason, SkipReason.NOT_DATA), False
        written, codes = distinct_values(self.cells.columns[column].filter(is_data))
        read: list[str | Skip] = []
        for code, cell in enumerate(written):
            try:
                read.append(self._parse_label(cell))
            except (IndexError, ValueError) as error:
                line = self.cells.lines[is_data][(codes == code).argmax()]
                raise self._bad_label(line, cell, error) from error
        labels[is_data] = object_array(self._without_minus_one(read))[codes]
        return labels

    def _bad_label(self, line: int, cell: str, error: Exception) -> BadInput:
        if isinstance(error, IndexError):
            advice = suggest("", self.table.class_names[str(self.label_column)])
            cause = f"{self.name}, row {line}, has the label {cell}."
            return BadInput(cause, advice, code="label.unknown_class_number")
        return BadInput(
            f"{self.name}, line {line}: {self.label_column} {error}, and no list of labels: {cell[:80]}",
            'Name them, like ["car", "tree"], or give each label a column of 0 and 1.',
            code="label.not_a_list",
        )

    def _without_minus_one(self, labels: list[str | Skip]) -> list[str | Skip]:
        """Ask whether -1 means no label. Beside 0 and 1 it is a class, but beside 0, 1 and 2 hardly."""
        if len(labels) > MAX_NUMBERED_LABELS or self.data.task == "regression":
            return labels
        keys = {label_key(one) for one in labels if isinstance(one, str)}
        if not ({"-1", "0", "1", "2"} <= keys and all(map(str.isdecimal, keys - {"-1"}))):
            return labels
        cause = f"{self.label_column} of {self.name} has -1 beside the classes 0, 1 and 2."
        choices = {
            "missing": "it marks rows without a label",
            "label": "it is a label like the others",
        }
        if ask(self.data, "minus_one", cause, choices, code="label.ambiguous_minus_one") == "label":
            return labels
        skip = Skip("its label, -1, counts as a missing value", SkipReason.UNLABELLED)
        return [skip if isinstance(one, str) and label_key(one) == "-1" else one for one in labels]

    @cached_property
    def _not_data(self) -> dict[int, str]:
        """The rows of totals and the footers, each with its reason, by index."""
        table = self.cells
        if not len(table):
            return {}
        captioned = np.flatnonzero(table.matches(table.first, "|".join(cells.TOTALS))).tolist()
        rows = zip(captioned, table.rows(captioned), strict=True)
        totals = [index for index, (_, row) in rows if cells.is_total(row)]
        footers = find_footers(table, self.name, str(self.label_column), self.data)
        found = dict(
            zip(np.searchsorted(table.lines, list(footers)).tolist(), footers.values(), strict=True)
        )
        if len(totals) <= FEW_TOTALS or cells.are_totals(row for _, row in table.rows()):
            return found | dict.fromkeys(totals, "it is a row of totals")
        self.warnings.append(
            f"{len(totals):,} rows of {self.name} begin like a row of totals, but are taken as data, "
            "since they are not the sums of the rows beside them."
        )
        return {index: found[index] for index in found.keys() - set(totals)}

    @cached_property
    def _has_bins(self) -> bool:
        written = self.cells.columns[str(self.label_column)].to_pylist()
        if not are_bins(cell for index, cell in enumerate(written) if index not in self._not_data):
            return False
        self.warnings.append(
            f"The labels in brackets in {self.name} are taken as ranges, each of which is a class, "
            "and not as lists of two labels."
        )
        return True

    def _parse_label(self, cell: str) -> str | Skip:
        if self.separator and label_key(cell) not in UNLABELLED_WORDS:
            named = self.table.class_names.get(self.label_column or "")
            found = tags_in(cell, self.separator)
            return tags.to_label(
                named[int(tag)] if named and tag.isdecimal() else tag for tag in found
            )
        labels = labels_in(cell, self.data.missing)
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

    def _groups_of(self, indices: np.ndarray) -> np.ndarray:
        if not (column := self.group_column):
            return np.full(len(indices), "", object)

        def group_in(cell: str) -> str:
            return "" if is_unlabelled(cell, self.data.missing) else label_key(cell)

        groups = self.cells.map(column, group_in)[indices]
        if not self.is_group_found and (lacks := groups == "").any():
            line = self.cells.lines[indices[lacks.argmax()]]
            cause = f"{self.name}, line {line}, has no {column}, which is data.group."
            raise BadInput(cause, code="split.missing_group")
        return groups

    @cached_property
    def _annotations(self) -> dict[int, Skip]:
        """The rows of a Label Studio export that do not count, by index.

        Of each task, one row stays and gives the commonest label.
        """
        if not (self.label_column and label_studio.is_export(self.table)):
            return {}
        tasks: dict[str, dict[int, str]] = {}
        ids = self.cells.columns["id"].to_pylist()
        for index, (task, label) in enumerate(zip(ids, self._written_labels, strict=True)):
            if isinstance(label, str):
                tasks.setdefault(task, {})[index] = label_key(label)
        skips: dict[int, Skip] = {}
        for labels in tasks.values():
            (winner, votes), *others = Counter(labels.values()).most_common(2)
            kept = next(index for index in labels if labels[index] == winner)
            another = Skip("another annotation of its task is used", SkipReason.REPEATED)
            skips |= {index: another for index in labels if index != kept}
            if others and others[0][1] == votes:
                skips[kept] = Skip("its annotations disagree", SkipReason.AMBIGUOUS)
        return skips


def _are_labels(labels: np.ndarray) -> np.ndarray:
    return np.fromiter(map(isinstance, labels, repeat(str)), bool, len(labels))


def find_labelled_tables(
    tables: list[Table],
    label: str | None,
    splits: Mapping[str, str],
    context: IngestContext,
    has_features: bool = False,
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
    features = set(map(key_of, context.data.columns)) if has_features else None
    features = set(BARE_FLAGS) if is_split else features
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
        if table.has_unfilled_merges:
            cause = (
                f"{table.name} has merged cells, which in this format count only for their first "
                "row. To have them count for all, save it as .xlsx."
            )
            choices = {"first_row": "the other rows are to have no value there"}
            ask(context.data, "merged_cells", cause, choices, code="table.merged_cells")
        has_group = group is not None and any(other.has(group) for other in named)
        labelled = LabelledTable(
            table,
            label,
            splits[table.name],
            group if has_group else None,
            context.data,
            features,
            separator,
            context.scratch,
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
        _ask_about_missing_words(found, context.data)
        _find_placeholders(found, context)
    for labelled in found:
        findings.tables_read.add(labelled.name)
        findings.warnings += labelled.table.warnings()
        findings.note_encoding(labelled.name, labelled.table.encoding)
    return sorted(found, key=lambda labelled: labelled.split != "train")


def _shares_columns(table: Table, other: Table) -> bool:
    """Tell whether two tables share all columns but one, which is then the label renamed."""
    return sum(not other.has(column) for column in table.columns) == 1 < len(table.columns)


def _ask_about_missing_words(tables: list[LabelledTable], data: Data) -> None:
    """Ask whether a word like `NA` is a class, if it is frequent or the classes are such codes."""
    if data.missing is not None or data.multi_label or data.task == "regression":
        return
    counts: Counter[str] = Counter()
    for table in tables:
        written, codes = table.cells.distinct(str(table.label_column))
        if len(written) <= MAX_NUMBERED_LABELS:
            # A test split often hides its labels.
            sizes = np.bincount(codes[table.splits != "test"], minlength=len(written)).tolist()
            for cell, size in zip(written, sizes, strict=True):
                counts[cells.tidy(cell)] += size
    classes = [cell for cell in +counts if not is_unlabelled(cell)]
    if all(cells.parse_number(cell, ".") is not None for cell in classes):
        return
    codes_among_them = sum(1 < len(one) < 6 and one.isupper() for one in classes)
    for word in (cell for cell in +counts if cell.casefold() in DOUBTFUL_WORDS):
        is_like_them = word.isalpha() and codes_among_them > len(classes) / 2
        if counts[word] > max(1, counts.total() / 10) or (is_like_them and word.isupper()):
            others = sorted({"", *_missing_words_in(tables)} - {word})
            raise Question(
                f"{word} is {counts[word]:,} of the {counts.total():,} labels in {tables[0].label_column}.",
                "data.missing",
                {
                    json.dumps(others): "it is a class",
                    json.dumps([*others, word]): "it marks rows without a label",
                },
                code="label.ambiguous_missing",
            )


def _missing_words_in(tables: list[LabelledTable]) -> Iterator[str]:
    """Yield the usual words for no value that these tables hold."""
    for table in tables:
        for column in table.table.columns:
            short = table.cells.columns[column].filter(table.cells.matches(column, r"^\D{1,12}$"))
            found = map(cells.tidy, distinct_values(short)[0])
            yield from (cell for cell in found if is_unlabelled(cell))


def _find_placeholders(tables: list[LabelledTable], context: IngestContext) -> None:
    """Mark as unlabelled the held-out splits that, unlike the training split, have a single label."""
    for table in tables:
        for split, (label, count) in _constant_splits(table).items():
            chosen = (one.select() for one in tables)
            trained = Counter(
                label for one in chosen for label in one.labels[one.splits == "train"]
            )
            same = sum(size for one, size in trained.items() if label_key(one) == label)
            if not trained or (same / trained.total()) ** count >= MAX_CHANCE:
                continue
            found = f"All {count:,} {split} rows of {table.name} have the label {label}"
            choices = {
                "placeholder": "their real labels are hidden",
                "label": "that is their label",
            }
            is_usual = label in PLACEHOLDERS and "constant_split" not in context.data.read_as
            if is_usual or (
                count > 1
                and ask(
                    context.data,
                    "constant_split",
                    f"{found}.",
                    choices,
                    code="label.ambiguous_placeholder",
                )
                == "placeholder"
            ):
                table.placeholders[split] = label
                context.findings.warnings.append(
                    f"{found}, so it is taken for a placeholder, and they are left out."
                )


def _constant_splits(table: LabelledTable) -> dict[str, tuple[str, int]]:
    """Find the held-out splits that have a single label, which may be a placeholder, with their size."""
    if table.split == "train" and not table.split_columns.by_column:
        return {}
    chosen, found = table.select(), {}
    for split in ("val", "test"):
        labels = chosen.labels[chosen.splits == split]
        if len(keys := set(map(label_key, set(labels)))) == 1:
            found[split] = keys.pop(), len(labels)
    return found
