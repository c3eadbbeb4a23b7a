"""What two models' results on the same samples show, overall, by class and by slice."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from trainway.data.formats.table import key_of
from trainway.data.splits.identity import Pairs, Samples
from trainway.data.splits.traits import Slicing
from trainway.evaluation import paired, slices
from trainway.evaluation.metric_names import lower_is_better
from trainway.evaluation.metrics import lead
from trainway.evaluation.problems import MultiClass, Problem
from trainway.evaluation.rows import Row, Scores
from trainway.recipes.base import HeldOut
from trainway.runs.results import SliceScore, headline
from trainway.spec.gate import Gate, as_list
from trainway.tracking.mlflow_store import safe_name

MAX_NAMED = 5
USUAL_CONFIDENCE = 0.95  # for the tests that guard a promotion, also under `gate.confidence: null`
MAX_ERROR_GROWTH = 1.1  # of the champion, on the samples that it was first scored on
MIN_KNOWN = 10  # of those samples


def score_in(scores: Scores, metric: str) -> float | None:
    """Return a finite score. A script's may have come through MLflow, under the name that it takes."""
    score = headline(scores).get(metric, headline(scores).get(safe_name(metric)))
    return score if score is not None and np.isfinite(score) else None


def evidence(
    gate: Gate,
    problem: Problem,
    challenger: Scores,
    champion: Scores,
    champions_classes: list[str] | None,
    groups: Mapping[str, str],
) -> dict[str, Any]:
    """Return the fields of a `Comparison` that follow from both models' `per_sample` rows."""
    found: dict[str, Any] = {
        "test": challenger.get("paired_test")
    }  # for a metric of the user's own
    rows, champion_rows = challenger.get("per_sample"), champion.get("per_sample")
    lower = lower_is_better(gate.metric, gate.better)
    if gate.confidence and not found["test"] and rows and champion_rows:
        found["test"] = paired.compare(
            problem, rows, champion_rows, gate.metric, lower, gate.confidence, groups
        )
    before, after = champion.get("per_class", {}), challenger.get("per_class", {})
    falls = {c: before[c]["recall"] - after[c]["recall"] for c in after if c in before}
    worst = sorted((c for c in falls if falls[c] > 0), key=lambda c: -falls[c])[:MAX_NAMED]
    found["falls"] = {name: falls[name] for name in worst}
    if champions_classes and after:
        known = {name.casefold() for name in champions_classes}
        found["classes_added"] = added = sorted(c for c in after if c.casefold() not in known)
        if added and rows and champion_rows and isinstance(problem, MultiClass):
            old = [
                [row for row in one if row["label"] not in added] for one in (champion_rows, rows)
            ]
            if old[0]:
                confidence = gate.confidence or USUAL_CONFIDENCE
                found["known_classes"] = paired.compare(
                    problem, old[0], old[1], "accuracy", False, confidence, groups
                )
    return found


def slicings_for(gate: Gate, samples: Samples) -> dict[str, Slicing]:
    """Return the columns whose slices the gate looks at."""
    named = set(map(key_of, gate.slices))
    return {
        column: slicing
        for column, slicing in samples.traits.slicings.items()
        if (slicing.is_default if gate.slices == "auto" else key_of(column) in named)
    }


def slice_members(
    gate: Gate, rows: Sequence[Row], samples: Samples | None, held_out: HeldOut | None
) -> slices.Members:
    """Find the rows of each slice that the gate asks for."""
    members: dict[tuple[str, str], list[int]] = {}
    for number, row in enumerate(rows):  # A script's predictions bring their own columns.
        for name in row.get("slices", {}).items():
            members.setdefault(name, []).append(number)
    if samples and held_out and rows:
        manifest = samples.manifest
        scored = manifest.select(held_out.splits, held_out.without)
        if (ids := samples.kind.sample_ids(manifest, rows, scored)) is None:
            return {}
        places = {
            sample.id: number
            for number, sample in enumerate(manifest.samples)
            if sample.split in held_out.splits
        }
        numbers = np.array([places[id] for id in ids], int)
        for column, slicing in slicings_for(gate, samples).items():
            codes = slicing.codes[numbers]
            for code in np.unique(codes[codes >= 0]):
                found = members.setdefault((column, slicing.values[code]), [])
                found += np.flatnonzero(codes == code).tolist()
    return {name: np.array(members[name]) for name in sorted(members)}


def scores_by_slice(
    gate: Gate,
    problem: Problem,
    rows: Sequence[Row],
    champion_rows: Sequence[Row] | None,
    members: slices.Members,
    groups: Mapping[str, str],
) -> list[SliceScore]:
    """Score each slice, beside the champion if it has rows for the same samples."""
    if not members:
        return []
    if champion_rows and [row["id"] for row in champion_rows] == [row["id"] for row in rows]:
        confidence = gate.confidence or USUAL_CONFIDENCE
        found = slices.compare_slices(problem, rows, champion_rows, members, confidence, groups)
    else:
        found = slices.score_slices(problem, rows, members)
    return [SliceScore(**asdict(one)) for one in found]


def slice_doubts(scores: Sequence[SliceScore]) -> list[str]:
    """Doubt a model that is worse than the champion on any slice."""
    worse = sorted(
        (one for one in scores if one.is_worse),
        key=lambda one: -abs(one.score - (one.champion or 0)),
    )
    if not worse:
        return []
    named = [
        f"{one.column} is {one.value[:80]} ({one.metric} {one.score:.4f} against "
        f"{one.champion:.4f}, on {one.samples:,} samples)"
        for one in worse[:MAX_NAMED]
    ]
    more = f", and in {len(worse) - MAX_NAMED} more slices" if len(worse) > MAX_NAMED else ""
    others = sorted({one.column for one in scores} - {one.column for one in worse})
    return [
        f"It is worse than the champion where {', and where '.join(named)}{more}. "
        f"To stop comparing there, set gate.slices={as_list(others[:30])}."
    ]


def changed_data_doubts(
    gate: Gate,
    problem: Problem,
    rows: Sequence[Row],
    recorded: Mapping[str, float],
    old: Samples,
    new: Samples,
    pairs: Pairs,
) -> list[str]:
    """Doubt data in which the champion fails on samples that it knew, as after a swap of labels.

    Args:
        gate: The run's.
        problem: What the rows are results of.
        rows: The champion's results now.
        recorded: Its scores when it was registered.
        old: Its dataset.
        new: The run's.
        pairs: The samples that both have.
    """
    splits = {sample.split for sample in old.manifest.samples}
    split = "test" if "test" in splits else "val"
    was_scored = {
        new.manifest.samples[number].id
        for number, other in pairs.items()
        if old.manifest.samples[other].split == split
    }
    is_by_name = not was_scored and not old.kind.samples_are_rows  # Each file has changed.
    if is_by_name:
        was_scored = {sample.id for sample in old.manifest.select([split])}
    again = [row for row in rows if row["id"] in was_scored]
    coverage = min(1, len(again) / max(1, len(old.manifest.select([split]))))
    if len(again) < MIN_KNOWN and coverage < 0.5:
        return []
    metric, values = problem.per_sample(again)
    if metric not in recorded:
        return []
    now, then = float(values.mean()), recorded[metric]
    is_share = not lower_is_better(metric)
    errors = (1 - now, 1 - then) if is_share else (now, then)
    slack = max(0.01, 2 / len(again)) if is_share else 0
    if is_by_name:  # They may be other samples, on which it differs by chance.
        slack += 3 * math.sqrt(2 * float(values.var()) / len(again))
    # The samples that are left may be the hard ones: at worst they hold every error.
    by_chance = errors[1] * 0.5 + 4 * float(values.std()) / math.sqrt(len(again))
    slack += min(errors[1] * MAX_ERROR_GROWTH * (1 / coverage - 1), by_chance)
    if errors[0] <= errors[1] * MAX_ERROR_GROWTH + slack:
        return []
    return gate.doubt(
        "changed_data",
        f"The champion's {metric} is now {now:.4f} on {len(again):,} samples on which it had "
        f"{then:.4f}, so their labels or values have changed. Check the export.",
    )


def have_images_changed(old: Samples, new: Samples) -> bool:
    """Tell whether most of a dataset's images are now other files under the same names."""
    if not old.kind.has_pictures:
        return False
    before, after, names = old.manifest.files, new.manifest.files, old.manifest.table.paths.values
    return sum(name in after and after[name] != before[name] for name in names) > len(names) / 2


def edited_image_doubts(
    gate: Gate, problem: Problem, on_edited: Scores, on_originals: Scores
) -> list[str]:
    """Doubt a model that needs what was done to the images, such as a caption with the class."""
    if not (on_edited.get("per_sample") and on_originals.get("per_sample")):
        return []
    (metric, now), (_, then) = (
        problem.per_sample(one["per_sample"]) for one in (on_edited, on_originals)
    )
    by_chance = 3 * math.sqrt(now.var() / len(now) + then.var() / len(then))
    if lead(metric, now.mean(), then.mean()) <= max(0.05, by_chance):
        return []
    return gate.doubt(
        "changed_data",
        f"The images have changed. Its {metric} is {now.mean():.4f} on them, but {then.mean():.4f} "
        "on the champion's, so it may have learned the change. Check the export.",
    )
