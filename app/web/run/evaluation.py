"""A run's scores, with a view of its samples that suits its kind of problem."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import streamlit as st

from app.web import charts, markup, samples
from app.web.run import classes
from trainway.runs.result_tables import class_table, slice_table, worth_showing

if TYPE_CHECKING:
    from trainway.client.runs import RunHandle
    from trainway.evaluation.rows import Row
    from trainway.evaluation.sample_results import SampleResults
    from trainway.runs.record import Record

BATCH = "report/augmented-batch.png"
MAX_COLUMNS, SLICES_PER_PAGE = 30, 10
MAX_DOTS = 3000
MAX_HISTOGRAMS = 4
IMAGE_FACTS = {"found": "Found", "missed": "Missed", "false_alarms": "False alarms", "iou": "IoU"}
BOOKKEEPING = ("id", "of", "split")


def show(run: RunHandle, record: Record) -> None:
    scores = worth_showing(record.metrics or {})
    if not (record.metrics and scores):
        is_coming = record.status in ("pending", "running")
        st.caption("The model has not been scored" + (" yet." if is_coming else "."))
        return
    markup.scores({name.replace("_", " "): f"{value:.4f}" for name, value in scores.items()})
    count, split = record.metrics.get("samples"), record.metrics.get("split") or "held-out"
    about = f"Scored on {count:,} {split} samples." if count else "As the script reported them."
    if isinstance(left_out := record.metrics.get("left_out"), int):
        about += f" Another {left_out:,} are left out, since training gave them away."
    if record.gate and record.gate.baseline:
        about += f" Baseline: {record.gate.baseline}."
    st.caption(markup.text(about))
    # Beside the champion's, they may be the reason for the verdict.
    if has_champion := any(one.champion is not None for one in record.slices):
        _slices(record)
    if results := run.results():
        VIEWS[results.kind](run, results)
    elif record.spec.get("script") and not run.is_read_only:
        st.info(
            "For a confusion matrix and each sample's result, give the spec a `script.evaluate`."
        )
    if isinstance(by_class := record.metrics.get("per_class"), dict) and by_class:
        st.subheader("By class", anchor=False)
        markup.long_table(*class_table(by_class), "classes")
    if not has_champion:
        _slices(record)
    if not run.is_read_only:
        _figures(run)
    if results:
        markup.download_rows(results.rows, "predictions")


def _slices(record: Record) -> None:
    if record.slices:
        st.subheader("By slice", anchor=False)
        markup.long_table(*slice_table(record.slices), "slices", SLICES_PER_PAGE)


def _figures(run: RunHandle) -> None:
    if growth := run.feature_importance():
        most = sorted(growth, key=growth.__getitem__)[-MAX_COLUMNS:]
        charts.bars("Feature importance", {name: growth[name] for name in most})
        st.caption("Each bar is the growth of the loss when that column is shuffled.")
    if (run.folder / BATCH).exists():
        st.image(str(run.folder / BATCH), "A training batch, after augmentation")


def _numbers(run: RunHandle, results: SampleResults) -> None:
    some = results.rows[:: -(-len(results.rows) // MAX_DOTS)]
    true, predicted = ([row[key] for row in some] for key in ("label", "prediction"))
    ends = [min(true), max(true)]
    dots = {"type": "scatter", "symbolSize": 5, "data": charts.points(true, predicted)}
    exact = charts.line("Exact", charts.points(ends, ends), color="gray", showSymbol=False)
    options = {"xAxis": charts.axis("True"), "yAxis": charts.axis(), "tooltip": {}}
    with st.grid(2, min_column_width=330):
        series = [dots | {"itemStyle": {"opacity": 0.5}}, exact]
        charts.draw("Predicted against true", options | {"series": series})
        errors = [row["prediction"] - row["label"] for row in results.rows]
        charts.histogram("Errors", "Predicted minus true", errors)
    if len(some) < len(results.rows):
        st.caption(f"The dots are {len(some):,} of {len(results.rows):,} samples, with the worst.")

    def facts(row: Row) -> samples.Facts:
        error = row["prediction"] - row["label"]
        return {"True": row["label"], "Predicted": row["prediction"], "Error": error}

    st.subheader("Largest errors first", anchor=False)
    samples.gallery(results.rows, "samples", run.samples, facts)


def _tokens(run: RunHandle, results: SampleResults) -> None:
    charts.histogram("Loss of each sample", "Loss per token", [row["loss"] for row in results.rows])

    def facts(row: Row) -> samples.Facts:
        right = f"{row['right'] / max(1, row['tokens']):.0%} of {row['tokens']:,.0f}"
        cut = "at train.sequence_length" if row.get("truncated") else None
        return {"Loss per token": row["loss"], "Tokens predicted": right, "Cut off": cut}

    st.subheader("Hardest samples first", anchor=False)
    samples.gallery(results.rows, "samples", run.samples, facts)


def _images(run: RunHandle, results: SampleResults) -> None:
    def facts(row: Row) -> samples.Facts:
        cells: Mapping[str, object] = row
        return {title: cells.get(key) for key, title in IMAGE_FACTS.items()}

    st.subheader("Worst images first", anchor=False)
    samples.gallery(results.rows, "samples", run.samples, facts, are_scenes=True)


def _other(run: RunHandle, results: SampleResults) -> None:
    """Draw whatever a custom recipe or a script has scored."""
    rows: Sequence[Mapping[str, Any]] = results.rows  # whose keys are the user's
    numeric = [
        key
        for key in rows[0]
        if key not in BOOKKEEPING and all(isinstance(row[key], float) for row in rows)
    ]
    with st.grid(2, min_column_width=330):
        for key in markup.paged(numeric, "histograms", MAX_HISTOGRAMS):
            charts.histogram(f"{key} of each sample", key, [row[key] for row in rows])

    def facts(row: Row) -> samples.Facts:
        return {key: _shorten(value) for key, value in row.items() if key not in BOOKKEEPING}

    st.subheader("Worst samples first", anchor=False)
    samples.gallery(results.rows, "samples", run.samples, facts)


def _shorten(value: object) -> object:
    is_long = isinstance(value, list) and len(markup.shown(value)) > 120
    return f"{markup.shown(value)[:120]}… (whole in the download)" if is_long else value


VIEWS: dict[str, Callable[[RunHandle, SampleResults], None]] = {
    "classes": classes.single_label,
    "labels": classes.multi_label,
    "numbers": _numbers,
    "tokens": _tokens,
    "images": _images,
    "other": _other,
}
