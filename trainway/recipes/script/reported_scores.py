"""Judging the scores that a script reports itself: which one counts, and whether it can be believed."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from trainway.evaluation.metric_names import (
    choose_metric,
    direction_of,
    is_held_out,
    is_loss,
    lower_is_better,
)
from trainway.evaluation.rows import Scores
from trainway.evaluation.saved_score import report_of_weights
from trainway.recipes.base import Scored
from trainway.recipes.script import results
from trainway.recipes.script.model_files import Weights
from trainway.recipes.script.results import ReportedScores
from trainway.runs.job_files import JobFiles
from trainway.runs.run import Run
from trainway.runtime.capture.points import SOURCES
from trainway.runtime.events import Event
from trainway.runtime.script_checkpoints import BEST
from trainway.spec.gate import Gate

REPORTS = ("metrics", "gate_only", "metrics_file")  # kinds of event
PRINTED_NAN = re.compile(rb"(?<!best.)loss\W{1,4}(?:tensor\()?(?:nan|inf)\b", re.I)
# How scripts keep their best weights in memory, to write them at the end.
RESTORES_BEST = re.compile(
    rb"(load_best_model_at_end|restore_best_weights)\W{1,4}true|"
    rb"best\w*(state|wts|weights)\w* *=|best\w* *=[^\n]*(deepcopy|state_dict)\(|"
    rb"best\w* *= *(\w+\.)*params\b",
    re.I,
)
SUMMARY = re.compile(r"best|highest|lowest|(?<![a-z])(max|min)(?![a-z])", re.I)
ADVICE = "Add script.evaluate, or write the score of the saved weights to metrics.json."


@dataclass
class Series:
    """The values of one metric from one source, in the order of their times."""

    times: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    steps: list[int | None] = field(default_factory=list)


def gate_metric(gate: Gate, scores: Scores) -> str | None:
    """Return the gate's metric, which for `auto` is the held-out one among the scores."""
    if gate.metric != "auto":
        return gate.metric
    reported = [name for name in scores if name not in ("split", "samples")]
    # A bound that names no metric is one on accuracy.
    return choose_metric(reported, or_loss=gate.min is None)


def score_weights(run: Run, scores: Scores, weights: Weights | None) -> Scored:
    """Replace the last values by those of the moment at which the weights were written."""
    gate = run.spec.gate
    metric, doubts = gate_metric(gate, scores), loss_doubts(run, scores)
    if not (metric and weights and isinstance(scores.get(metric), float)):
        return Scored(scores, None, ReportedScores(), metric=metric, doubts=doubts)
    if unclear := next((e for e in _events(run, "unclear") if e["metric"] == metric), None):
        doubts += gate.doubt("self_reported_score", unclear["text"])
    series = _series_of(run, metric, scores[metric])
    is_named_best = bool(weights.names) and all(BEST.search(name) for name in weights.names)
    restores_best = _restores_best(run)
    is_repeated = len(series.values) > 2 and series.values[-1] in series.values[:-1]
    if is_repeated and not (is_named_best or restores_best) and _sums_up(run, metric):
        series = Series(series.times[:-1], series.values[:-1], series.steps[:-1])
    finite = list(filter(math.isfinite, series.values))
    if len(finite) < 2:
        return Scored(scores, None, ReportedScores(), metric=metric, doubts=doubts)
    best = min(finite) if lower_is_better(metric, run.spec.direction_of(metric)) else max(finite)
    last, is_last_the_best = len(series.values) - 1, series.values[-1] == best
    if weights.time is None:
        index = last if is_last_the_best else None
    else:
        index = report_of_weights(series.times, series.values, weights.time, best)
        # Weights that were written at the very end may be an earlier epoch's, by any metric.
        if weights.time > series.times[-1] and (
            ((is_named_best or restores_best) and not is_last_the_best)
            or (restores_best and _another_was_better(run, scores, len(series.values)))
        ):
            index = None
    if index is None:
        cause = (
            f"The script's last {metric} is {scores[metric]:g} and its best {best:g}, and nothing "
            f"shows which weights it saved. {ADVICE}"
        )
        doubts += gate.doubt("self_reported_score", cause)
        return Scored(scores, None, ReportedScores(), metric=metric, doubts=doubts, best_case=best)
    if index != last or not math.isclose(series.values[index], scores[metric], rel_tol=1e-3):
        scores = scores | _values_near(run, scores, series.times[index], series.steps[index])
        scores[metric] = series.values[index] if math.isfinite(series.values[index]) else None
        run.log.info(
            f"The weights were written at value {index + 1:,} of the script's {last + 1:,} for "
            f"{metric}, so the scores are those of that moment."
        )
    return Scored(scores, None, ReportedScores(), metric=metric, doubts=doubts)


def loss_doubts(run: Run, scores: Scores) -> list[str]:
    """Doubt a script whose loss has been NaN or infinite. Of a held-out loss only the last value
    counts, since some logs fill the steps between evaluations with NaN."""
    broken = [name for name, value in scores.items() if value is None and is_loss(name)]
    last_attempt = len(run.read().attempts)
    for event in _events(run, *REPORTS):
        for name, value in event["values"].items():
            is_current = event["attempt"] >= last_attempt and name not in broken
            if is_current and not math.isfinite(value) and is_loss(name) and not is_held_out(name):
                broken.append(name)
    if PRINTED_NAN.search(results.end_of_output(run)):
        broken.append("printed loss")
    if not broken:
        return []
    cause = f"The script's {broken[0]} went non-finite (NaN or infinite)."
    return run.spec.gate.doubt("non_finite_loss", cause)


def _events(run: Run, *kinds: str) -> Iterator[Event]:
    events = JobFiles(run.target.storage, run.job_folder("train")).events()
    return (event for event in events if event["kind"] in kinds)


def _series_of(run: Run, metric: str, last: float) -> Series:
    """Return the metric's history that ends in its last value. A metric reported once has none."""
    points: dict[int, list[tuple[float, float, int | None]]] = {}
    for event in _events(run, *REPORTS):
        if metric in event["values"]:
            is_file = event["kind"] == "metrics_file"
            source = len(SOURCES) if is_file else SOURCES.index(event.get("source", "script"))
            point = event["time"], event["values"][metric], event.get("step")
            points.setdefault(source, []).append(point)
    for source in sorted(points, reverse=True):
        ordered = sorted(points[source], key=lambda point: point[0])
        if len(ordered) > 1 and math.isclose(ordered[-1][1], last, rel_tol=1e-3):
            return Series(*map(list, zip(*ordered, strict=True)))
    return Series()


def _values_near(run: Run, scores: Scores, time: float, step: int | None) -> Scores:
    """Return, of each metric that has a history, the value that was reported nearest to a moment."""
    nearest: dict[str, tuple[tuple[float, bool], float]] = {}
    repeated = set()
    for event in _events(run, *REPORTS):
        distance = abs(event["time"] - time), event.get("step") != step
        for name in event["values"].keys() & scores.keys() - {"split", "samples"}:
            if name in nearest and event["values"][name] != nearest[name][1]:
                repeated.add(name)
            if name not in nearest or distance < nearest[name][0]:
                nearest[name] = distance, float(event["values"][name])
    return {name: nearest[name][1] for name in repeated if math.isfinite(nearest[name][1])}


def _restores_best(run: Run) -> bool:
    code = run.home / run.read().inputs["code"]
    return any(RESTORES_BEST.search(file.read_bytes()) for file in code.rglob("*.py"))


def _another_was_better(run: Run, scores: Scores, count: int) -> bool:
    """Tell whether a held-out metric with `count` values had its best before the last."""
    for name, last in scores.items():
        if isinstance(last, float) and is_held_out(name) and (direction := direction_of(name)):
            values = _series_of(run, name, last).values
            best = min if direction == "lower" else max
            if len(values) >= count and best(values) != values[-1]:
                return True
    return False


def _sums_up(run: Run, metric: str) -> bool:
    """Tell whether the metric was last printed in a line like `best val_acc=0.95`."""
    assert run.spec.script
    if pattern := run.spec.script.metrics.get(metric):
        for line in reversed(results.end_of_output(run).decode(errors="replace").splitlines()):
            if match := re.search(pattern, line):
                return bool(SUMMARY.search(line[: match.end()]))
    return False
