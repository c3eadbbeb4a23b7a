"""Finding the columns that predict the label almost alone, which mostly means that they restate it.

Each property of a column's cells is scored by leave-one-out: a row is predicted from the other rows
that share its value. So a column in which every row differs earns nothing.
"""

from __future__ import annotations

import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from trainway.data.formats.columns import Value
from trainway.data.formats.table import key_of
from trainway.data.report.schema import Leak
from trainway.data.store.samples import Coded

ROWS_SAMPLED, CELLS_SAMPLED = 2000, 400_000  # the rows are for each class
MIN_ROWS = 30
MIN_CLASS_ROWS = 5
# Skill runs from 0 for a constant guess to 1. A measurement may honestly come close, as the
# petals of irises do, so it has the higher bar.
MIN_SKILL, MIN_SKILL_OF_NUMBERS = 0.85, 0.96
MIN_R2, MIN_R2_OF_NUMBERS = 0.9, 0.97
MARKER_WORD_SHARE = 0.8  # of a class's rows, that a word is in

TEXT_PROPERTIES: dict[str, Callable[[str], object]] = {
    "its value": str,
    "its pattern of letters and digits": lambda cell: re.sub(
        r"[^\W\d]+", "a", re.sub(r"\d", "0", cell)
    ),
    "its text without the digits": lambda cell: re.sub(r"\d+", "", cell),
    "its length": len,
    "its first word": lambda cell: _words(cell)[:1],
    "its last word": lambda cell: _words(cell)[-1:],
    "its first character": lambda cell: cell[:1],
    "its first three characters": lambda cell: cell[:3],
    "its last character": lambda cell: cell[-1:],
}
NUMBER_PROPERTIES: dict[str, Callable[[float], object]] = {
    "its value": float,
    "its sign": np.sign,
    "whether it is zero": bool,
    "whether it is whole": float.is_integer,
    "its last digit": lambda number: f"{number:.15g}"[-1],
    "whether it is even": lambda number: number % 2 == 0,
}
DATE_PROPERTIES: dict[str, Callable[[float], object]] = {
    "its value": float,
    "its day of the week": lambda days: days // 1 % 7,
    "its month": lambda days: np.datetime64(int(days // 1), "D").astype("M8[M]").astype(int) % 12,
    "its time of day": lambda days: round(days % 1 * 24),
}


class LeakScreen:
    """A screen for target leakage, which works on a seeded sample of the rows that it is given.

    Args:
        features: The kind of each column, in the order of a row's values.
        task: `classification` or `regression`.
    """

    def __init__(self, features: dict[str, str], task: str) -> None:
        self.features = features
        self.is_regression = task == "regression"
        self._room = max(10 * MIN_ROWS, min(ROWS_SAMPLED, CELLS_SAMPLED // len(features)))
        self._rows: dict[Value, list[tuple[list[Value], Value]]] = {}  # by class
        self._seen: Counter[Value] = Counter()
        self._random = random.Random(0)

    def add_table(self, features: pa.Table, labels: np.ndarray) -> None:
        """Offer a table's rows to the sample. Of each class, only as many are read as it has room for."""
        order = np.random.default_rng(0).permutation(len(labels))
        keys = np.zeros(len(order), int) if self.is_regression else Coded.of(labels[order]).codes
        chosen = np.sort(
            np.concatenate([order[keys == key][: self._room] for key in np.unique(keys)] or [order])
        )
        rows = zip(
            *(column.to_pylist() for column in features.take(chosen).columns),
            strict=True,
        )
        for values, label in zip(rows, labels[chosen].tolist(), strict=True):
            self.add(list(values), label)

    def add(self, values: list[Value], label: Value) -> None:
        """Offer a row to the sample.

        Each class has its own reservoir, so that a rare one is well represented.
        """
        key = None if self.is_regression else label
        rows = self._rows.setdefault(key, [])
        self._seen[key] += 1
        room = max(4 * MIN_CLASS_ROWS, self._room // max(1, len(self._rows) // 4))
        if len(rows) < room:
            rows.append((values, label))
        elif (place := self._random.randrange(self._seen[key])) < len(rows):
            rows[place] = values, label

    def leaks(self) -> list[Leak]:
        """List the columns that predict the label almost alone."""
        groups = [rows for rows in self._rows.values() if len(rows) >= MIN_CLASS_ROWS]
        rows = [row for group in groups for row in group]
        if len(rows) < MIN_ROWS or len({label for _, label in rows}) < 2:
            return []
        labels = np.array([label for _, label in rows])
        scorer = _Regression(labels) if self.is_regression else _Classification(labels)
        found: list[Leak] = []
        for number, (column, kind) in enumerate(self.features.items()):
            cells = [values[number] for values, _ in rows]
            for by, skill in _strong_properties(cells, kind, scorer):
                found.append({"column": column, "kind": kind, "by": by, "skill": round(skill, 3)})
                break
        return found


def unconfirmed_leaks(leaks: list[Leak], kinds: Mapping[str, str]) -> list[Leak]:
    """Return the leaks of the columns that `data.columns` does not ask for, by giving their kind."""
    wanted = {key_of(column) for column, kind in kinds.items() if kind != "ignore"}
    return [leak for leak in leaks if key_of(leak["column"]) not in wanted]


def warning_of(leak: Leak, label: str) -> str:
    setting = f"data.columns.{leak['column']}"
    return (
        f"The column {leak['column']} predicts {label} almost alone, by {leak['by']}. If it is not "
        f"known before {label} is, the score will be too good: drop it with {setting}=ignore. "
        f"If it is, set {setting}={leak['kind']}."
    )


def _words(cell: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+|\d+", cell))


def _strong_properties(
    cells: list[Any], kind: str, scorer: _Classification | _Regression
) -> Iterator[tuple[str, float]]:
    """Yield a column's properties that pass their bar, with their skill.

    The plainest comes first.
    """
    properties: dict[str, Callable[[Any], object]] = {"whether it is empty": lambda cell: True}
    properties |= {"number": NUMBER_PROPERTIES, "date": DATE_PROPERTIES}.get(kind, TEXT_PROPERTIES)
    is_quantity = kind in ("number", "date")
    for name, of in properties.items():
        keys = [None if cell is None else of(cell) for cell in cells]
        is_measurement = is_quantity and name == "its value" and len(set(keys)) > scorer.few_values
        bar = scorer.bar_of_numbers if is_measurement else scorer.bar
        if (skill := scorer.by_group(_numbered(keys))) >= bar:
            yield name, skill
    # Numbers that differ in nearly every row are judged by the rows that are nearest in size.
    numbers = cells if is_quantity else list(map(_number_in, cells))
    if (skill := scorer.by_neighbours(_sorted_rows(numbers))) >= scorer.bar_of_numbers:
        yield "its size" if is_quantity else "a number in it", skill
    if not is_quantity:
        marked = _by_marker_words([set(_words(cell or "")) for cell in cells], scorer.classes)
        if (skill := scorer.by_group(marked)) >= scorer.bar:
            yield "a word in it", skill


def _numbered(keys: Sequence[object]) -> np.ndarray:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _number_in(cell: str | None) -> float | None:
    match = re.search(r"\d[\d,]*(\.\d+)?", cell or "")
    return float(match[0].replace(",", "")) if match else None


def _sorted_rows(numbers: list[float | None]) -> np.ndarray:
    """Return the rows' indices in order of value.

    Rows of equal value come in random order, since the sample is sorted by class.
    """
    values = np.array([np.inf if number is None else number for number in numbers])
    return np.lexsort((np.random.default_rng(0).permutation(len(values)), values))


def _neighbours(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    padded = np.concatenate([values[1:2], values, values[-2:-1]])
    return padded[:-2], padded[2:]


def _by_marker_words(words: list[set[str]], classes: np.ndarray) -> np.ndarray:
    """Group rows by their marker words, which are those that nearly all rows of one class have."""
    counts: dict[int, Counter[str]] = {}
    for row_words, label in zip(words, classes.tolist(), strict=True):
        counts.setdefault(label, Counter()).update(row_words)
    sizes, everywhere = Counter(classes.tolist()), sum(counts.values(), Counter())
    markers = {
        word
        for label, found in counts.items()
        for word, count in found.items()
        if count >= MARKER_WORD_SHARE * sizes[label]
        and everywhere[word] - count <= (1 - MARKER_WORD_SHARE) * (len(words) - sizes[label])
    }
    return _numbered([frozenset(row_words & markers) for row_words in words])


class _Classification:
    """The scorer of a column's skill at predicting a class.

    Skill is balanced accuracy, rescaled, so that a rare class counts as much as a common one.
    """

    bar, bar_of_numbers = MIN_SKILL, MIN_SKILL_OF_NUMBERS

    def __init__(self, labels: np.ndarray) -> None:
        self.classes = _numbered(labels.tolist())
        self.sizes = np.bincount(self.classes)
        self.few_values = 2 * len(self.sizes)

    def by_group(self, groups: np.ndarray) -> float:
        """Score the prediction of each row from the other rows of its group."""
        rows, count = np.arange(len(groups)), len(self.sizes)
        table = np.zeros((groups.max() + 1, count), np.float32)
        np.add.at(table, (groups, self.classes), 1)
        votes = table[groups]
        votes[rows, self.classes] -= 1
        votes /= self.sizes
        is_right = (votes.argmax(1) == self.classes) & (votes.max(1) > 0)
        return self._skill(self.classes, is_right)

    def by_neighbours(self, order: np.ndarray) -> float:
        """Score the prediction of each row from its two neighbours in `order`.

        Each of a row's two neighbours has half a vote. Classes that do not overlap score 1.
        """
        classes = self.classes[order]
        before, after = _neighbours(classes)
        if np.count_nonzero(np.diff(classes)) < len(self.sizes):
            return 1.0
        return self._skill(classes, ((before == classes) * 0.5 + (after == classes) * 0.5))

    def _skill(self, classes: np.ndarray, is_right: np.ndarray) -> float:
        count = len(self.sizes)
        accuracy = np.mean(np.bincount(classes, is_right, count) / self.sizes)
        return float((accuracy - 1 / count) / (1 - 1 / count))


class _Regression:
    """The scorer of a column's skill at predicting a quantity.

    Skill is the R² of the label's rank, which outliers and monotone rescaling do not move.
    """

    bar, bar_of_numbers, few_values = MIN_R2, MIN_R2_OF_NUMBERS, 20

    def __init__(self, labels: np.ndarray) -> None:
        self.ranks = np.searchsorted(np.sort(labels), labels).astype(float)
        self.classes = (self.ranks * 4 // len(labels)).astype(int)  # its quartile

    def by_group(self, groups: np.ndarray) -> float:
        """Score the prediction of each row from the other rows of its group."""
        others = np.bincount(groups)[groups] - 1
        sums = np.bincount(groups, self.ranks)[groups] - self.ranks
        guesses = np.where(others > 0, sums / np.maximum(others, 1), self.ranks.mean())
        return float(1 - np.mean((guesses - self.ranks) ** 2) / self.ranks.var())

    def by_neighbours(self, order: np.ndarray) -> float:
        """Score the prediction of each row from its two neighbours in `order`."""
        ranks = self.ranks[order]
        before, after = _neighbours(ranks)
        return float(1 - np.mean(((before + after) / 2 - ranks) ** 2) / ranks.var())
