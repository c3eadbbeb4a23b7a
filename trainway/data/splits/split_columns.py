"""The columns that give each row's split."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from trainway.core.errors import BadInput
from trainway.data.formats.cells import tidy
from trainway.data.formats.table import key_of
from trainway.data.questions import ask
from trainway.data.sources.listing import split_of_folder
from trainway.spec.model import Data

if TYPE_CHECKING:
    from trainway.data.formats.text_columns import TextColumns

USUAL_NAMES = re.compile(r"(data ?(set)? ?)?(split|set|subset|partition|usage)( name)?")
LIKE_A_SPLIT = re.compile(r"split|fold|partition|(\b|data|sub)set\b|phase|train.*(test|val)")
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
ROWS_TRIED, MAX_SPLITS = 20, 4

TOPIC = "split_column"  # of `data.read_as`
FEATURE = {"feature": "that column does not give the splits"}


@dataclass
class SplitColumns:
    """The columns that give each row's split, with the split that each of their cells stands for."""

    by_column: dict[str, dict[str, str]] = field(default_factory=dict)

    def of(self, table: TextColumns, usual: str) -> np.ndarray:
        """Return each row's split, which is `usual` without such columns. A flag that holds out wins."""
        splits = np.array(["train" if self.by_column else usual], object).repeat(len(table))
        for column, by_cell in reversed(self.by_column.items()):
            named = table.map(column, partial(_split_by, by_cell, usual))
            splits = np.where(named == "train", splits, named)
        return splits


def _split_by(by_cell: dict[str, str], usual: str, cell: str) -> str:
    return by_cell.get(_key(cell), usual)


def find_split_columns(
    name: str,
    table: TextColumns,
    candidates: list[str],
    features: Collection[str] | None,
    data: Data,
) -> SplitColumns:
    """Find the columns that give the splits, by their name or by holding nothing but splits' names.

    Args:
        name: The table's.
        table: Its rows that have a label.
        candidates: The columns to look at.
        features: The keys of the columns that are features, though called like `train`; or None if
            the table only describes images or texts, so that no column is one.
        data: Has the user's answers.

    Raises:
        BadInput: If a cell of such a column names no split, or it is open whether a column is one.
    """
    found, flags = SplitColumns(), FLAGS
    if not any(key_of(column) in FLAGS for column in candidates):
        flags = TRAINING_FLAGS
    for column in candidates:
        is_named = bool(USUAL_NAMES.fullmatch(key_of(column)))
        first = table.columns[column][:ROWS_TRIED].to_pylist()
        naming = sum(bool(_split_in(_key(cell))) for cell in first)
        if key_of(column) in flags:
            if key_of(column) == "is valid" and _tells_validity(name, table, column, data):
                continue
            if_true, if_false = flags[key_of(column)]
            by_cell = dict.fromkeys(YES, if_true) | dict.fromkeys(NO, if_false)
            _require_known(
                name, column, _first_lines(table, column), by_cell, "Write true or false."
            )
            found.by_column[column] = by_cell
        elif (is_named or naming >= len(first) / 2) and (
            by_cell := _read_split_names(name, table, column, is_named, features is not None, data)
        ):
            return SplitColumns({column: by_cell})
    if found.by_column:
        return found
    others = [column for column in candidates if key_of(column) not in (features or ())]
    return _bare_flags(name, table, others, features is not None, data)


def _tells_validity(name: str, table: TextColumns, column: str, data: Data) -> bool:
    """Tell whether `is_valid` is a feature, and ask if it would hold out most rows."""
    share = table.map(column, lambda cell: _key(cell) in YES).sum() / max(1, len(table))
    if not (0.5 < share < 1 or TOPIC in data.read_as):
        return False
    cause = f"The column {column} of {name} is true for {share:.0%} of the rows."
    choices = {"splits": "it marks the rows of the split val", **FEATURE}
    return ask(data, TOPIC, cause, choices, code="split.ambiguous_column") == "feature"


def _first_lines(table: TextColumns, column: str) -> dict[str, int]:
    """Return the first line of each of a column's values."""
    cells, codes = table.distinct(column)
    lines = table.lines[np.unique(codes, return_index=True)[1]].tolist()
    return dict(
        reversed(dict(zip(map(_key, reversed(cells)), reversed(lines), strict=True)).items())
    )


def _read_split_names(
    name: str, table: TextColumns, column: str, is_named: bool, may_be_feature: bool, data: Data
) -> dict[str, str]:
    """Return the split that each of a column's cells stands for, or nothing if it is a feature."""
    lines = _first_lines(table, column)
    by_cell = {cell: split for cell in lines if (split := _split_in(cell))}
    trains, has_several = "train" in by_cell.values(), len(set(by_cell.values())) > 1
    if is_named and trains:
        _require_known(name, column, lines, by_cell, "Write train, val or test.")
    if len(by_cell) == len(lines) and (is_named or (trains and has_several)):
        if is_named or not may_be_feature or LIKE_A_SPLIT.search(key_of(column)):
            return by_cell
        if any(
            key_of(one) == key_of(column) and kind != "ignore" for one, kind in data.columns.items()
        ):
            return {}
        cause = f"The column {column} of {name} holds {', '.join(sorted(lines))}."
        choices = {"splits": "they name the splits", **FEATURE}
        answer = ask(data, TOPIC, cause, choices, code="split.ambiguous_column")
        return by_cell if answer == "splits" else {}
    if key_of(column) in map(key_of, data.columns):
        return {}
    is_split = key_of(column) in ("split", "partition")
    if is_split and set(lines) <= set(NUMBERED) and len(lines) > 1:
        # Three parts, of which the first is the largest, are how CelebA and others publish theirs.
        if len(lines) == 3 and (table.map(column, _key) == "0").mean() > 0.5:
            return NUMBERED
        cause = f"The column {column} of {name} holds {', '.join(sorted(lines))}."
        choices = {"splits": "0 is train, 1 is val and 2 is test", **FEATURE}
        if ask(data, TOPIC, cause, choices, code="split.ambiguous_column") == "splits":
            return NUMBERED
    elif (trains and has_several) or (is_split and by_cell):
        stray = next(cell for cell in lines if cell not in by_cell)
        cause = (
            f"The column {column} of {name} names splits, but line {lines[stray]} has {stray!r}. "
            "If that is a mistake, write train, val or test there."
        )
        ask(data, TOPIC, cause, FEATURE, code="split.ambiguous_column")
    elif (
        is_named and 1 < len(lines) <= MAX_SPLITS and ("split" in key_of(column) or "trn" in lines)
    ):
        cause = (
            f"The column {column} of {name} holds {', '.join(sorted(lines))}. "
            "If those are splits, write train, val or test there."
        )
        ask(data, TOPIC, cause, FEATURE, code="split.ambiguous_column")
    return {}


def _bare_flags(
    name: str, table: TextColumns, candidates: list[str], may_be_features: bool, data: Data
) -> SplitColumns:
    """Read the columns of 0 and 1 that are called like a split, and ask if they may be features."""
    flags = {}
    for column in (c for flag in BARE_FLAGS for c in candidates if key_of(c) == flag):
        cells = set(_first_lines(table, column))
        if cells <= {*YES, *NO} and cells & {*YES} and cells & {*NO}:
            flags[column] = BARE_FLAGS[key_of(column)]
    if not {"train", "test", "val"} & set(map(key_of, flags)):
        return SplitColumns()
    column = list(flags)[-1]
    cause = f"The column {column} of {name} is true for some rows, and false for the others."
    choices = {"splits": f"it marks the rows of the split {flags[column]}", **FEATURE}
    found, untrained = SplitColumns(), "val" if "test" in flags.values() else "test"
    for column, split in flags.items():
        if_false = untrained if split == "train" else "train"
        found.by_column[column] = dict.fromkeys(YES, split) | dict.fromkeys(NO, if_false)
    is_clear = not may_be_features and (found.of(table, "train") == "train").mean() >= 0.5
    if (is_clear and TOPIC not in data.read_as) or ask(
        data, TOPIC, cause, choices, code="split.ambiguous_column"
    ) == "splits":
        return found
    return SplitColumns()


def has_usual_name(column: str) -> bool:
    """Tell whether a column is called like one that gives the splits."""
    return bool(USUAL_NAMES.fullmatch(key_of(column))) or key_of(column) in FLAGS | TRAINING_FLAGS


def _key(cell: str) -> str:
    return tidy(cell).casefold().removesuffix(".0")


def _split_in(cell: str) -> str | None:
    return split_of_folder(cell) or OTHER_SPLIT_NAMES.get(re.sub("[ _-]", "", cell))


def _require_known(
    name: str, column: str, lines: dict[str, int], by_cell: dict[str, str], advice: str
) -> None:
    for cell, line in lines.items():
        if cell not in by_cell:
            cause = f"{name}, line {line}: {column} is {cell!r}, which names no split."
            raise BadInput(cause, advice, code="split.unknown_name")
