"""Telling labels that are ranges of a quantity, like `[0, 10]`, from lists of two labels."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import pairwise

from trainway.data.formats.cells import parse_number
from trainway.data.labels.label_cells import is_unlabelled

_END = r" *([-+]?(?:inf(?:inity)?|\d+(?:\.\d+)?(?:e[-+]?\d+)?)) *"
INTERVAL = re.compile(rf"[\[(]{_END},{_END}[\])]", re.I)


def are_bins(labels: Iterable[str]) -> bool:
    """Tell whether these labels are ranges of one quantity.

    Bins rise, and do not overlap. A few may be open, like `100+`, but none is a lone number.
    """
    ranges, others = set(), set()
    for label in map(str.strip, labels):
        if match := INTERVAL.fullmatch(label):
            ranges.add((float(match[1]), float(match[2])))
        elif label.startswith(("[", "{")) or parse_number(label, ".") is not None:
            return False
        elif not is_unlabelled(label):
            others.add(label)
    are_apart = all(one[1] <= other[0] for one, other in pairwise(sorted(ranges)))
    return len(ranges) >= len(others) and are_apart and all(low <= high for low, high in ranges)
