"""What the champion learned from and a new model did not: a class, a slice or a range of labels.

The held-out samples usually lack it too, so no score shows the loss.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from trainway.data.splits.identity import Samples
from trainway.pipeline.gate.evidence import slicings_for
from trainway.spec.gate import Gate

MIN_KEPT_SHARE = 0.1  # of the champion's training samples, below which a part is as good as lost
MIN_EXPECTED = 15  # samples of a slice or a range, since fewer may be absent by chance
MIN_SLICE_SHARE = 0.01
MAX_LABELS_READ = 5000

Part = TypeVar("Part", str, int)


def _lost(then: Counter[Part], now: Counter[Part], at_least: float = 0) -> list[Part]:
    """List the parts whose count has all but vanished, of those with `at_least` samples expected."""
    scale = min(1, now.total() / max(1, then.total()))  # A smaller export of all has lost none.
    expected = {part: count * scale for part, count in then.items() if count * scale >= at_least}
    return [part for part, count in expected.items() if now[part] < MIN_KEPT_SHARE * count]


def rare_classes(old: Samples, new: Samples) -> list[str]:
    """List, in folded case, the classes that have all but gone from the training samples."""
    then, now = (
        Counter(s.label.casefold() for s in one.manifest.by_label() if s.split == "train")
        for one in (old, new)
    )
    return _lost(then, now)


def coverage_doubts(gate: Gate, old: Samples, new: Samples) -> list[str]:
    """Doubt training data that has lost a slice, or a range of a numeric label."""
    if not (lost := [*_lost_range(old, new), *_lost_slices(gate, old, new)]):
        return []
    return gate.doubt(
        "changed_data",
        f"The champion learned from samples where {', and where '.join(lost[:3])}, of which this "
        "data has few or none. Check the export.",
    )


def _lost_range(old: Samples, new: Samples) -> Iterator[str]:
    if (then := _numeric_labels(old)) is None or (now := _numeric_labels(new)) is None:
        return
    deciles = np.unique(np.quantile(then, np.linspace(0.1, 0.9, 9), method="lower"))
    before, after = np.searchsorted(deciles, then), np.searchsorted(deciles, now)
    if lost := _lost(Counter(before.tolist()), Counter(after.tolist()), MIN_EXPECTED):
        labels = then[np.isin(before, lost)]
        yield f"the label is between {labels.min():g} and {labels.max():g}"


def _numeric_labels(samples: Samples) -> np.ndarray | None:
    manifest = samples.manifest
    if manifest.classes or not samples.path_of:
        return None
    training = manifest.select(["train"])
    spread = training[:: 1 + len(training) // MAX_LABELS_READ]
    return samples.kind.read_numeric_labels(manifest, spread, samples.path_of) if spread else None


def _lost_slices(gate: Gate, old: Samples, new: Samples) -> Iterator[str]:
    for column in slicings_for(gate, old):
        if column in new.traits.slicings:
            then, now = _training_values(old, column), _training_values(new, column)
            at_least = max(MIN_EXPECTED, MIN_SLICE_SHARE * min(then.total(), now.total()))
            # Where others have taken their place, the values move on, as months do.
            if not _lost(now, then, at_least):
                yield from (f"{column} is {one[:80]}" for one in _lost(then, now, at_least))


def _training_values(samples: Samples, column: str) -> Counter[str]:
    slicing = samples.traits.slicings[column]
    coded = zip(samples.manifest.samples, slicing.codes.tolist(), strict=True)
    return Counter(slicing.values[code] for s, code in coded if code >= 0 and s.split == "train")
