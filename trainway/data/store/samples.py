"""A dataset's samples, one at a time or by column."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, overload

import numpy as np

CHUNK = 4096


class Sample(NamedTuple):
    """One example: a file, or a row of one.

    `label` is the sample's class, and is empty in data without classes. Any other target stays in
    its file.
    """

    path: str
    row: int | None  # for a file that holds many samples
    label: str
    split: str
    content: str = ""  # a digest, for a row that keeps its identity when it moves
    group: str = ""  # such as a patient, whose samples stay in one split

    @property
    def id(self) -> str:
        return self.path if self.row is None else f"{self.path}#{self.row}"


class Coded(NamedTuple):
    """A column of texts that repeat, as its different values and each sample's index among them."""

    values: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str] | np.ndarray) -> Coded:
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        dtype = np.min_scalar_type(len(numbers))
        return cls(list(numbers), np.fromiter(map(numbers.__getitem__, texts), dtype, len(texts)))

    @classmethod
    def join(cls, parts: Sequence[Coded]) -> Coded:
        """Put columns end to end."""
        values, numbers = cls.of([value for part in parts for value in part.values])
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        codes = [numbers[start:][part.codes] for start, part in zip(starts, parts, strict=False)]
        return cls(values, np.concatenate(codes))

    def map(self, function: Callable[[str], str]) -> Coded:
        """Apply a function once to each different value."""
        return Coded.join([Coded(list(map(function, self.values)), self.codes)])

    def is_in(self, values: Collection[str]) -> np.ndarray:
        return np.array([value in values for value in self.values], bool)[self.codes]

    def take(self, indices: np.ndarray | slice) -> list[str]:
        return list(map(self.values.__getitem__, self.codes[indices].tolist()))


@dataclass(frozen=True, eq=False)
class SampleTable(Sequence[Sample]):
    """Samples by column. A table's row takes some 40 bytes here, and 250 as a `Sample`.

    `rows` has -1 for a whole file, and `contents` holds bytes.
    """

    paths: Coded
    rows: np.ndarray
    labels: Coded
    splits: Coded
    contents: np.ndarray
    groups: Coded

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> SampleTable:
        """Return these samples by column."""
        if isinstance(samples, SampleTable):
            return samples
        return cls(
            Coded.of([one.path for one in samples]),
            np.array([-1 if one.row is None else one.row for one in samples], np.int64),
            Coded.of([one.label for one in samples]),
            Coded.of([one.split for one in samples]),
            np.array([one.content.encode() for one in samples], bytes),
            Coded.of([one.group for one in samples]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Sample]:
        for start in range(0, len(self), CHUNK):
            yield from self[start : start + CHUNK]

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice | np.ndarray) -> list[Sample]: ...

    def __getitem__(self, index: int | slice | np.ndarray) -> Sample | list[Sample]:
        if not isinstance(index, slice | np.ndarray):
            return self[np.array([index])][0]
        fields = zip(
            self.paths.take(index),
            [None if row < 0 else row for row in self.rows[index].tolist()],
            self.labels.take(index),
            self.splits.take(index),
            map(bytes.decode, self.contents[index].tolist()),
            self.groups.take(index),
            strict=True,
        )
        return list(map(partial(tuple.__new__, Sample), fields))

    def holding_out(self, is_held_out: np.ndarray, split: str = "val") -> SampleTable:
        """Return the samples with these in `split`, and the others in `train`."""
        return replace(self, splits=Coded(["train", split], is_held_out.astype(np.uint8)))

    def count_labels(self) -> Counter[tuple[str, str]]:
        """Count the samples by label and split, in the order in which those first occur."""
        counts: Counter[tuple[str, str]] = Counter()
        for start in range(0, len(self), 64 * CHUNK):
            part = slice(start, start + 64 * CHUNK)
            counts.update(zip(self.labels.take(part), self.splits.take(part), strict=True))
        return counts

    def has_id_in(self, ids: Iterable[str]) -> np.ndarray:
        """Tell of each sample whether its id is one of these."""
        ids, numbers = set(ids), {path: number for number, path in enumerate(self.paths.values)}
        found = self.paths.is_in(ids) & (self.rows < 0)
        parts = (id.rpartition("#") for id in ids)
        places = [
            numbers[path] << 40 | int(row)
            for path, _, row in parts
            if path in numbers and row.isdecimal()
        ]
        if places:
            found |= np.isin(self.paths.codes.astype(np.int64) << 40 | self.rows, places)
        return found


def may_repeat(contents: np.ndarray, others: Collection[str] = ()) -> np.ndarray:
    """Tell of each content whether it occurs twice, or among `others`. A yes may be wrong, rarely."""
    keys = _fingerprints(contents)
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    del ordered
    named = _fingerprints(np.array(list(map(str.encode, others)), contents.dtype))
    if not len(wanted := np.union1d(repeated, named)):
        return np.zeros(len(keys), bool)
    return wanted[np.searchsorted(wanted, keys).clip(max=len(wanted) - 1)] == keys


def _fingerprints(contents: np.ndarray) -> np.ndarray:
    chunks = (contents[start : start + CHUNK].tolist() for start in range(0, len(contents), CHUNK))
    return np.fromiter((hash(one) for chunk in chunks for one in chunk), np.int64, len(contents))
