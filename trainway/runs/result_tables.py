"""Scores, trials and scaling studies as tables and sentences, for the terminal and the web."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from trainway.core.formatting import duration, value_text
from trainway.runs.record import Record
from trainway.runs.results import Scaling, Scores, SliceScore, headline

Table = tuple[list[str], list[list[object]]]

SPELLINGS = {"ap": "AP", "ap_50": "AP 50", "iou": "IoU"}
SIZE_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "samples_per_second": ("Samples/s", "{:,.0f}".format),
    "efficiency": ("Efficiency", "{:.0%}".format),
    "data": ("Data", "{:.0%}".format),
    "compute": ("Compute", "{:.0%}".format),
    "communication": ("Communication", "{:.0%}".format),
    "seconds_to_goal": ("To the goal", duration),
    "seconds": ("Time", duration),
    "node_hours": ("Node-hours", "{:.3g}".format),
    "rank_hours": ("Rank-hours", "{:.3g}".format),
    "cost": ("Cost", "{:.3g}".format),
}


def flow_run_page(api: str, flow_run_id: object) -> str:
    """Return the address of a flow run's page on the Prefect server whose API is at `api`."""
    return f"{api.removesuffix('/api')}/v2/runs/flow-run/{flow_run_id}"


def class_table(per_class: dict[str, dict[str, float]]) -> Table:
    keys = list(next(iter(per_class.values())))
    rows: list[list[object]] = [
        [
            name,
            *(
                f"{row[key]:,}" if key in ("samples", "objects") else f"{row[key]:.4f}"
                for key in keys
            ),
        ]
        for name, row in per_class.items()
    ]
    return [
        "Class",
        *(SPELLINGS.get(key) or key.replace("_", " ").capitalize() for key in keys),
    ], rows


def worth_showing(scores: Scores) -> dict[str, float]:
    """Return the headline scores, without top-5 accuracy if so few classes make it 1."""
    has_few_classes = len(scores.get("per_class") or ()) in range(1, 6)
    return {
        name: value
        for name, value in headline(scores).items()
        if not (has_few_classes and name == "top5_accuracy")
    }


def slice_table(slices: Sequence[SliceScore]) -> Table:
    """Tabulate scores by slice, with those that have become worse first."""
    has_champion = any(one.champion is not None for one in slices)
    rows: list[list[object]] = []
    for one in sorted(slices, key=lambda one: not one.is_worse):
        rows.append([one.column, one.value, f"{one.samples:,}", f"{one.score:.4f}"])
        if has_champion:
            rows[-1] += [f"{one.champion:.4f}", "worse" if one.is_worse else ""]
    columns = ["Column", "Value", "Samples", f"Score ({slices[0].metric})"]
    return [*columns, "Champion", "Verdict"] if has_champion else columns, rows


def trial_table(record: Record) -> Table:
    sweep, keys = record.sweep, list(record.trials[0].params)
    best = sweep.best.number if sweep and sweep.best else None
    rows: list[list[object]] = [
        [
            trial.number,
            "best" if trial.number == best else trial.state,
            None if trial.score is None else f"{trial.score:.4f}",
            *(value_text(trial.params[key]) for key in keys),
            trial.steps,
            duration(trial.seconds) if trial.seconds else None,
            trial.cause and trial.cause[:100],
        ]
        for trial in record.trials
    ]
    columns = [
        "Trial",
        "State",
        f"Score ({sweep.metric})" if sweep else "Score",
        *keys,
        "Steps",
        "Time",
        "Cause",
    ]
    width = len(columns) if any(trial.cause for trial in record.trials) else len(columns) - 1
    return columns[:width], [row[:width] for row in rows]


def steps_saved(record: Record) -> str | None:
    """Say how many trials were pruned and how many steps that saved, if any were."""
    pruned = [trial for trial in record.trials if trial.state == "pruned"]
    saved = sum(trial.planned_steps - trial.steps for trial in pruned if trial.planned_steps)
    count, whole = f"{len(pruned)} of {len(record.trials)} trials", saved + record.step
    saving = f", which saved {saved:,} of {whole:,} steps ({saved / whole:.0%})" if saved else ""
    return f"{count}{saving}." if pruned else None


def size_table(report: Scaling) -> Table:
    keys = [
        key for key in SIZE_COLUMNS if any(getattr(row, key) is not None for row in report.sizes)
    ]
    rows: list[list[object]] = []
    for row in (*report.sizes, *report.projections):
        values = {key: getattr(row, key) for key in keys}
        cells = (
            None if value is None else SIZE_COLUMNS[key][1](value) for key, value in values.items()
        )
        rows.append([str(row.size) if row in report.sizes else f"{row.size} (projected)", *cells])
    return [report.unit.title(), *(SIZE_COLUMNS[key][0] for key in keys)], rows


def conclusions(report: Scaling) -> dict[str, object]:
    """Return a scaling study's findings as sentences, by title."""

    def counted(size: int) -> str:
        return f"{size} {report.unit.removesuffix('s') if size == 1 else report.unit}"

    found: dict[str, object] = {
        "Fastest": counted(report.fastest),
        "Cheapest": counted(report.cheapest),
        "Time is": report.timed,
    }
    if goal := report.goal:
        found["Goal"] = f"{goal.metric} {goal.score:.4g}"
    if check := report.check:
        found["Projection"] = (
            f"Fitted without {counted(check.size)}, the model gives {duration(check.predicted_seconds)} "
            f"for the measured {duration(check.measured_seconds)}: an error of {check.error:+.0%}."
        )
    return found
