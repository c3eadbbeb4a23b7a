"""Tests for drift: whether new inputs differ from a model's reference significantly, and by enough."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np
from scipy import stats
from scipy.spatial.distance import jensenshannon

from trainway.evaluation.drift_reference import (
    MAX_EMBEDDINGS,
    MIN_COUNT,
    MISSING,
    PRESENT,
    DriftReference,
    Observation,
    Summary,
    count_categories,
    split_numbers,
)

FALSE_ALARMS = 0.03  # at most, over all that one comparison tests
MIN_SHIFT = 0.1
MAX_TESTED_CATEGORIES, PERMUTATIONS = 20, 999
OTHER = "(other)"
CATEGORIES_DRAWN, BINS_DRAWN = 10, 24
PREDICTIONS = {
    "categories": "predicted class",
    "labels": "predicted labels",
    "numbers": "predicted value",
}


class ShiftJson(TypedDict):
    """A `Shift` as `--json` prints it."""

    name: str
    drifted: bool
    shift: float
    distance: str
    p_value: float
    change: str


@dataclass(frozen=True)
class Shift:
    """The result of one test for drift, of a column, a measure or the prediction.

    Attributes:
        name: What was compared.
        shift: From 0 to 1, by the `distance` that is named.
        p_value: How likely such a difference is by chance, corrected for the number of tests.
        change: The largest difference, in words.
        before: For a figure: the reference's sorted values, or its shares by category.
        after: The new inputs' sorted values, or their shares.
        written: A function that formats one of those values.
    """

    name: str
    shift: float
    distance: str
    p_value: float
    change: str
    drifted: bool = False
    before: Any = field(default=None, repr=False)
    after: Any = field(default=None, repr=False)
    written: Callable[[float], str] | None = field(default=None, repr=False)

    def shares(self) -> dict[str, tuple[float, float]]:
        """Return the reference's share and the new inputs', by category or by a bin's middle.

        The categories are those that have changed most. The outer bins hold the outliers too.
        """
        before, after = self.before, self.after
        if isinstance(before, dict):
            names = sorted(before, key=lambda name: -abs(after[name] - before[name]))
            return {name: (before[name], after[name]) for name in names[:CATEGORIES_DRAWN]}
        ends = np.quantile(before, [0.01, 0.99]), np.quantile(after, [0.01, 0.99])
        edges = np.histogram_bin_edges(np.concatenate(ends), BINS_DRAWN)
        old, new = (
            (np.histogram(values.clip(edges[0], edges[-1]), edges)[0] / len(values)).tolist()
            for values in (before, after)
        )
        write = self.written or "{:.4g}".format
        found: dict[str, tuple[float, float]] = {}
        for middle, one, other in zip((edges[1:] + edges[:-1]) / 2, old, new, strict=True):
            so_far = found.get(name := write(middle), (0, 0))  # Two bins may be written alike.
            found[name] = so_far[0] + one, so_far[1] + other
        return found

    def to_dict(self) -> ShiftJson:
        return {
            "name": self.name,
            "drifted": self.drifted,
            "shift": self.shift,
            "distance": self.distance,
            "p_value": self.p_value,
            "change": self.change,
        }


def compare(
    reference: DriftReference,
    new: Sequence[Observation],
    min_shift: float = MIN_SHIFT,
    ignored: Collection[str] = (),
    formats: Mapping[str, Callable[[float], str]] | None = None,
) -> list[Shift]:
    """Test each measure, the predictions and the embeddings for drift.

    The drifted ones come first, and then the largest shifts.

    `formats` write the numbers of some measures, such as dates.
    """
    size, tests = reference["samples"], []
    for name, summary in reference["measures"].items():
        if name not in ignored:
            values = [one["measures"].get(name) for one in new]
            tests.append(list(_tests(name, summary, size, values, (formats or {}).get(name))))
    if any("prediction" in one for one in new):
        summary, values = reference["prediction"], [one.get("prediction") for one in new]
        tests.append(list(_tests(PREDICTIONS[summary["kind"]], summary, size, values)))
    embeddings = [one["embedding"] for one in new if "embedding" in one]
    if len(reference["embeddings"]) > 1 and len(embeddings) > 1:
        tests.append([_test_embeddings(np.array(reference["embeddings"]), np.array(embeddings))])
    corrected = iter(_holm([test.p_value for group in tests for test in group]))

    def judged(test: Shift) -> Shift:
        p_value = next(corrected)
        return replace(
            test, p_value=p_value, drifted=p_value <= FALSE_ALARMS and test.shift >= min_shift
        )

    def order(test: Shift) -> tuple[bool, float]:
        return test.drifted, test.shift

    return sorted((max(map(judged, group), key=order) for group in tests), key=order, reverse=True)


def _holm(p_values: list[float]) -> list[float]:
    order, corrected = np.argsort(p_values, kind="stable"), np.zeros(len(p_values))
    scaled = np.array(p_values)[order] * np.arange(len(p_values), 0, -1)
    corrected[order] = np.maximum.accumulate(scaled).clip(max=1)
    return corrected.tolist()


def _tests(
    name: str,
    summary: Summary,
    size: int,
    values: list[Any],
    formatter: Callable[[float], str] | None = None,
) -> Iterator[Shift]:
    if summary["kind"] == "labels":
        counts = Counter(label for part in values for label in part or ())
        yield _test_labels(name, summary["counts"], size, counts, len(values))
    elif summary["kind"] == "categories":
        yield _test_categories(name, summary["counts"], size, count_categories(values), len(values))
    else:
        kinds, rest = split_numbers(values, summary["usual"])
        has_numbers, formatter = bool(len(rest) and summary["quantiles"]), formatter or _number_text
        if has_numbers:
            yield _test_numbers(name, summary, rest, formatter)
        if not has_numbers or summary["counts"][PRESENT] + len(rest) < size + len(values):
            old, new = (
                _named(part, summary["usual"], formatter) for part in (summary["counts"], kinds)
            )
            yield _test_categories(name, old, size, new, len(values))


def _number_text(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _named(
    counts: Mapping[str, int], usual: float | None, written: Callable[[float], str]
) -> dict[str, int]:
    """Return the counts of missing, usual and other values, under the names that are shown."""
    if usual is None:
        return dict(counts)
    names = {MISSING: MISSING, PRESENT: f"not {written(usual)}"}
    return {names.get(key, written(usual)): count for key, count in counts.items()}


def _test_numbers(
    name: str, summary: Summary, new: np.ndarray, written: Callable[[float], str]
) -> Shift:
    old, size = np.array(summary["quantiles"]), summary["counts"][PRESENT]
    points = np.concatenate([old, new])
    below = (np.searchsorted(values, points, "right") / len(values) for values in (old, new))
    distance = float(np.abs(np.subtract(*below)).max())
    rounding = 0.5 / len(old) if len(old) < size else 0  # which the quantiles may have added
    effective = max(1, size * len(new) // (size + len(new)))
    p_value = float(stats.kstwo.sf(distance - rounding, effective))
    before, after = (
        "{1} ({0} to {2})".format(
            *map(written, np.quantile(values, [0.1, 0.5, 0.9], method="nearest"))
        )
        for values in (old, new)
    )
    aside = "" if summary["usual"] is None else f" of values other than {written(summary['usual'])}"
    change = f"median (10% to 90%){aside}: was {before}, is {after}"
    return Shift(
        name,
        distance,
        "Kolmogorov-Smirnov",
        p_value,
        change,
        before=old,
        after=new,
        written=written,
    )


def _fisher(old: np.ndarray, old_size: int, new: np.ndarray, new_size: int) -> float:
    """Return the p-value of Fisher's exact test of each count, with Bonferroni's correction."""
    chance = old_size + new_size, old + new, new_size
    tails = np.minimum(stats.hypergeom.cdf(new, *chance), stats.hypergeom.sf(new - 1, *chance))
    return min(1.0, 2 * len(old) * float(tails.min()))


def _test_categories(
    name: str, old: Mapping[str, int], old_size: int, new: Mapping[str, int], new_size: int
) -> Shift:
    """Test the shares of the commonest categories of both samples, and of the rest as one."""
    commonest = (Counter(old) + Counter(new)).most_common(MAX_TESTED_CATEGORIES)
    # One that the reference lacks may be among its rare ones, unless it is now far more common.
    unnamed = min(MIN_COUNT - 1, old_size - sum(old.values()))
    names = [
        key for key, n in commonest if key in old or n > 4 * unnamed * max(1, new_size / old_size)
    ]
    before, after = (np.array([counts.get(key, 0) for key in names]) for counts in (old, new))
    if before.sum() + after.sum() < old_size + new_size:
        names.append(OTHER)
        before = np.append(before, old_size - before.sum())
        after = np.append(after, new_size - after.sum())
    tested = slice(1 if len(names) == 2 else None)  # One of two shares gives the other.
    p_value = _fisher(before[tested], old_size, after[tested], new_size)
    distance = float(np.nan_to_num(jensenshannon(before, after, base=2)))
    return _of_shares(name, names, before / old_size, after / new_size, distance, p_value)


def _test_labels(
    name: str, old: Mapping[str, int], old_size: int, new: Mapping[str, int], new_size: int
) -> Shift:
    """Test the share of each label, independently of the others."""
    names = sorted({*old, *new}) or [OTHER]
    before, after = (np.array([counts.get(key, 0) for key in names]) for counts in (old, new))
    p_value = _fisher(before, old_size, after, new_size)
    distances = jensenshannon([before, old_size - before], [after, new_size - after], base=2)
    distance = float(np.nan_to_num(distances).max())
    return _of_shares(name, names, before / old_size, after / new_size, distance, p_value)


def _of_shares(
    name: str, names: list[str], old: np.ndarray, new: np.ndarray, distance: float, p_value: float
) -> Shift:
    largest = np.argsort(-np.abs(new - old), kind="stable")[:2]
    change = "; ".join(f"{names[n]}: was {old[n]:.1%}, is {new[n]:.1%}" for n in largest)
    before, after = (dict(zip(names, shares.tolist(), strict=True)) for shares in (old, new))
    return Shift(name, distance, "Jensen-Shannon", p_value, change, before=before, after=after)


def _test_embeddings(old: np.ndarray, new: np.ndarray) -> Shift:
    """Run a permutation test of the energy distance.

    The shift is the root of its normalised form.
    """
    random = np.random.default_rng(0)
    new = random.permutation(new)[:MAX_EMBEDDINGS]
    both = np.concatenate([old, new])
    both = both - both.mean(0)
    squares = (both**2).sum(1)
    distances = np.sqrt((squares[:, None] + squares - 2 * both @ both.T).clip(0))
    np.fill_diagonal(distances, 0)
    truth = np.arange(len(both)) >= len(old)
    is_new = np.stack([truth, *(random.permutation(truth) for _ in range(PERMUTATIONS))], 1)
    to_new = distances @ is_new
    within_new, between = (to_new * is_new).sum(0), (to_new * ~is_new).sum(0)
    within_old = distances.sum() - within_new - 2 * between
    across = 2 * between / (len(old) * len(new))
    energy = (
        across - within_old / (len(old) ** 2 - len(old)) - within_new / (len(new) ** 2 - len(new))
    )
    p_value = float((energy >= energy[0] - 1e-9).mean())
    shift = float(np.sqrt(max(0, energy[0]) / across[0])) if across[0] > 0 else 0.0
    # How far each input is from its nearest in the reference.
    np.fill_diagonal(distances, np.inf)
    before, after = (
        np.sort(part) for part in np.split(distances[:, : len(old)].min(1), [len(old)])
    )
    unlike = (after > np.quantile(before, 0.95)).mean()
    change = f"inputs unlike any in the reference: were 5%, are {unlike:.0%}"
    return Shift("embedding", shift, "energy", p_value, change, before=before, after=after)
