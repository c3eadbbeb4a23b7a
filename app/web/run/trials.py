"""What a run's page shows of its trials."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import streamlit as st

from app.web import address, charts, markup
from trainway.client.api import Client
from trainway.core.formatting import value_text
from trainway.runs.result_tables import conclusions, size_table, steps_saved, trial_table

if TYPE_CHECKING:
    from trainway.client.runs import RunHandle
    from trainway.runs.record import Record, Trial
    from trainway.runs.results import SizeResult

MAX_LINES, MAX_COMPARED = 200, 8


def show(run: RunHandle, record: Record) -> None:
    if not record.trials:
        st.caption("No trial has started yet.")
        return
    runs, (columns, rows) = Client().runs, trial_table(record)
    for trial, row in zip(record.trials, rows, strict=True):
        if (run.is_read_only and trial.state != "waiting") or runs.exists(trial.run_id):
            row[0] = markup.run_link(trial.run_id, f"Trial {trial.number}")
        row[1] = markup.badge(str(row[1]))
    markup.long_table(columns, rows, "trials")
    if pruned := steps_saved(record):
        st.caption(markup.text(f"Pruned: {pruned}"))
    scored = [trial for trial in record.trials if trial.score is not None]
    if not (sweep := record.sweep) or not scored:
        return
    scored.sort(key=lambda trial: trial.score or 0, reverse=sweep.better == "higher")
    best = [trial.run_id for trial in scored[:MAX_COMPARED]]
    markup.show(markup.link(f"Compare the best {len(best)}", address.of("compare", run=best)))
    with st.grid(2, min_column_width=330):
        _coordinates(scored[:MAX_LINES], sweep.metric)
        if sweep.importance:
            charts.bars("Importance", sweep.importance)
    if len(scored) > MAX_LINES:
        st.caption(
            f"The lines are the best {MAX_LINES} of {len(scored):,} trials. The table has all."
        )
    if sweep.best and not run.is_read_only:
        with st.expander("The best trial's spec"):
            markup.preformatted(spec := (run.folder / "sweep" / "best.yaml").read_text("utf-8"))
            st.download_button("Download", spec, "best.yaml", on_click="ignore")


def _coordinates(trials: list[Trial], metric: str) -> None:
    """Draw the trials as parallel coordinates.

    Each axis places its values by their order, which suits names and logarithmic ranges alike.
    """
    rows = [trial.params | {metric: round(trial.score or 0, 4)} for trial in trials]
    axes = []
    for number, key in enumerate(rows[0]):
        values = [row[key] for row in rows]
        are_numbers = all(type(value) in (int, float) for value in values)
        order = dict.fromkeys(
            map(value_text, sorted(values, key=float if are_numbers else value_text))
        )
        axes.append(
            {"dim": number, "name": key.rpartition(".")[2], "type": "category", "data": list(order)}
        )
    lines = [
        {
            "name": f"Trial {trial.number}",
            "value": list(map(value_text, row.values())),
            "lineStyle": {"width": 3, "opacity": 1} if trial is trials[0] else {"color": "gray"},
        }
        for trial, row in zip(trials, rows, strict=True)
    ]
    options = {
        "parallel": {"left": 40, "right": 60, "top": 70, "bottom": 12},
        "parallelAxis": axes,
        "series": [{"type": "parallel", "data": lines[::-1]}],
    }
    charts.draw("Parallel coordinates; the best is green", options)


def scaling(run: RunHandle, record: Record) -> None:
    """Draw a scaling study's report."""
    if not (report := record.scale):
        st.caption("The report comes when all sizes have been tried.")
        return
    markup.facts(conclusions(report))
    markup.table(*size_table(report))

    def series(key: str, rows: list[SizeResult] = report.sizes) -> list[list[Any]]:
        return [
            [str(row.size), round(getattr(row, key), 4)]
            for row in rows
            if getattr(row, key) is not None
        ]

    times = {"measured": series("seconds"), "projected": series("seconds", report.projections)}
    shown = {
        f"Seconds {report.timed}": times,
        "Samples per second": {"measured": series("samples_per_second")},
        "Efficiency": {"measured": series("efficiency")},
        "Shares of a step": {part: series(part) for part in ("data", "compute", "communication")},
    }
    with st.grid(2, min_column_width=330):
        for title, by_name in shown.items():
            if any(by_name.values()):
                charts.lines(title, charts.axis(report.unit.title(), "category"), by_name)
