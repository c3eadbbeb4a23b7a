"""The columns that give each row's split."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice

from trainway.core.errors import BadInput
from trainway.data.formats.cells import tidy
from trainway.data.formats.table import Row, Table, key_of
from trainway.data.sources.listing import split_of_folder

USUAL_NAMES = re.compile(r"(data ?(set)? ?)?(split|set|subset|partition|usage)( name)?")
FLAGS = {  # by column: the splits that true and false stand for
    "is valid": ("val", "train"),
    "is val": ("val", "train"),
    "is validation": ("val", "train"),
    "is test": ("test", "train"),
}
TRAINING_FLAGS = dict.fromkeys(["is train", "is training", "is training image"], ("train", "test"))
# These may as well be features. By column, this has the split that true stands for.
BARE_FLAGS = {"test": "test", "val": "val", "valid": "val", "validation": "val", "train": "train"}
YES, NO = ("true", "1", "yes", "y", "wahr"), ("false", "0", "no", "n", "falsch", "")
OTHER_SPLIT_NAMES = {"publictest": "val", "privatetest": "test", "holdout": "test"}
NUMBERED = {"0": "train", "1": "val", "2": "test"}  # as Ludwig and CelebA have them
ROWS_TRIED = 20

Rows = Callable[[], Iterator[tuple[int, Row]]]


@dataclass
class SplitColumns:
    """The columns that give a table's splits, each with the split that each of its values stands for."""

    by_column: dict[str, dict[str, str]] = field(default_factory=dict)  # and then by cell
    warnings: list[str] = field(default_factory=list)

    def of(self, row: Row) -> str | None:
        """Return a row's split, or None if the table has no such column.

        Of several flags, one that holds out wins.
        """
        if not self.by_column:
            return None
        splits = [by_cell.get(_key(row[column])) for column, by_cell in self.by_column.items()]
        return next((split for split in splits if split != "train"), "train")


def find_split_columns(
    table: Table, candidates: list[str], labelled_rows: Rows, features: Collection[str]
) -> SplitColumns:
    """Find the split columns among `candidates`, by their name or by holding only names of splits.

    A column like `train` is no flag if its key is among the `features`.

    Raises:
        BadInput: If a cell of such a column names no split.
    """
    first_rows = [row for _, row in islice(labelled_rows(), ROWS_TRIED)]
    found, flags = SplitColumns(), FLAGS
    if not any(key_of(column) in FLAGS for column in candidates):
        flags = TRAINING_FLAGS
    for column in candidates:
        is_named = bool(USUAL_NAMES.fullmatch(key_of(column)))
        is_flag = key_of(column) in flags
        naming = sum(bool(_split_in(_key(row[column]))) for row in first_rows)
        if not (is_named or is_flag or naming >= len(first_rows) / 2):
            continue
        counts: Counter[str] = Counter()
        lines: dict[str, int] = {}
        for line, row in labelled_rows():
            counts[cell := _key(row[column])] += 1
            lines.setdefault(cell, line)
        if is_flag:
            if_true, if_false = flags[key_of(column)]
            by_cell = dict.fromkeys(YES, if_true) | dict.fromkeys(NO, if_false)
            _require_known(table, column, lines, by_cell, "Write true or false.")
            found.by_column[column] = by_cell
            continue
        by_cell = {cell: split for cell in lines if (split := _split_in(cell))}
        trains = "train" in by_cell.values()
        if is_named and trains:
            _require_known(table, column, lines, by_cell, "Write train, val or test.")
        if len(by_cell) == len(lines) and (is_named or (trains and len(set(by_cell.values())) > 1)):
            return SplitColumns({column: by_cell})
        if key_of(column) in ("split", "partition"):
            where = f"The column {column} of {table.name}"
            if set(counts) <= set(NUMBERED) and counts["0"] > counts.total() / 2:
                warning = f"{where} is read as 0 for train, 1 for val and 2 for test."
                return SplitColumns({column: NUMBERED}, [warning])
            found.warnings.append(
                f"{where} holds {next(iter(lines))!r} and the like, so it does not give the splits. "
                "If it should, write train, val or test there."
            )
        elif trains and len(set(by_cell.values())) > 1:
            stray = next(cell for cell in lines if cell not in by_cell)
            found.warnings.append(
                f"The column {column} of {table.name} does not give the splits, since line "
                f"{lines[stray]} has {stray!r}. If it should, write train, val or test there."
            )
    if found.by_column:
        return found
    others = [column for column in candidates if key_of(column) not in features]
    bare = _bare_flags(table, others, labelled_rows)
    return SplitColumns(bare.by_column, found.warnings + bare.warnings)


def _bare_flags(table: Table, candidates: list[str], labelled_rows: Rows) -> SplitColumns:
    """Find the columns of 0 and 1 that are called like a split.

    They count only if most rows then train.
    """
    flags = {}
    for column in (c for name in BARE_FLAGS for c in candidates if key_of(c) == name):
        cells = {_key(row[column]) for _, row in labelled_rows()}
        if cells <= {*YES, *NO} and cells & {*YES} and cells & {*NO}:
            flags[column] = BARE_FLAGS[key_of(column)]
    if not {"train", "test", "val"} & set(map(key_of, flags)):
        return SplitColumns()
    found, untrained = SplitColumns(), "val" if "test" in flags.values() else "test"
    for column, split in flags.items():
        if_false = untrained if split == "train" else "train"
        found.by_column[column] = dict.fromkeys(YES, split) | dict.fromkeys(NO, if_false)
    counts = Counter(found.of(row) for _, row in labelled_rows())
    column = list(flags)[-1]
    where = f"The column {column} of {table.name}"
    if counts["train"] < counts.total() / 2:
        warning = (
            f"{where} does not give the splits, since most rows would be held out. "
            f"If it should, call it is_{key_of(column)}."
        )
        return SplitColumns({}, [warning])
    found.warnings.append(
        f"{where} gives the splits, and holds out {counts.total() - counts['train']:,} rows. "
        f"If it is a feature, set data.columns.{column} to category, or rename it."
    )
    return found


def has_usual_name(column: str) -> bool:
    """Tell whether a column is called like one that gives the splits."""
    return bool(USUAL_NAMES.fullmatch(key_of(column))) or key_of(column) in FLAGS | TRAINING_FLAGS


def _key(cell: str) -> str:
    return tidy(cell).casefold().removesuffix(".0")


def _split_in(cell: str) -> str | None:
    return split_of_folder(cell) or OTHER_SPLIT_NAMES.get(re.sub("[ _-]", "", cell))


def _require_known(
    table: Table, column: str, lines: dict[str, int], by_cell: dict[str, str], advice: str
) -> None:
    for cell, line in lines.items():
        if cell not in by_cell:
            cause = f"{table.name}, line {line}: {column} is {cell!r}, which names no split."
            raise BadInput(cause, advice, code="split.unknown_name")
