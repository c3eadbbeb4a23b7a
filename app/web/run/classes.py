"""Exploring a classifier's results: the confusion matrix, its samples, and thresholds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import streamlit as st
from markupsafe import Markup

from app.web import address, charts, common, markup, samples
from app.web.markup import text
from trainway.core.formatting import counted

if TYPE_CHECKING:
    from trainway.client.runs import RunHandle
    from trainway.evaluation.ranking import Curve
    from trainway.evaluation.rows import Row
    from trainway.evaluation.sample_results import SampleResults

MAX_CLASSES = 30  # in the matrix
CURVE_POINTS = 300


def single_label(run: RunHandle, results: SampleResults) -> None:
    """Draw the confusion matrix, the threshold explorer, and the chosen cell's samples or the mistakes."""
    left, right = common.two_columns()
    with left:
        st.subheader("Confusion matrix", anchor=False)
        _matrix(results)
    with right:
        if results.has_probabilities:
            _threshold(results)
    true, predicted = address.get("true"), address.get("predicted")
    if not (true and predicted):
        samples.gallery(_mistakes(results), "samples", run.samples, facts_of)
        return
    rows = [row for row in results.rows if (row["label"], row["prediction"]) == (true, predicted)]
    with st.container(key="cell"):
        title = f"{counted(len(rows), 'sample')} of {true}, predicted as {predicted}"
        st.subheader(text(title), anchor=False)
        markup.show(markup.link("Show all mistakes", _cell_address(None, None)))
        samples.gallery(rows, "samples", run.samples, facts_of)
    markup.scroll_to("cell", title)


def multi_label(run: RunHandle, results: SampleResults) -> None:
    """Draw the threshold explorer for one label, and the samples that it finds or gets wrong."""
    name, threshold = _threshold(results)
    at = results.at_threshold(name, threshold)
    groups = {"False alarms": at.false_alarms, "Missed": at.missed, "Found": at.found}
    shown = address.buttons("Samples", "show", ["Any mistake", *groups])
    if shown in groups:
        st.caption(text(f"{shown}: {len(groups[shown]):,}, for {name} at {threshold:.2f}."))

    def facts(row: Row) -> samples.Facts:
        return {
            **facts_of(row),
            f"Probability of {name}": f"{row['probabilities'].get(name, 0):.1%}",
        }

    samples.gallery(
        groups[shown] if shown in groups else _mistakes(results), "samples", run.samples, facts
    )


def facts_of(row: Row) -> samples.Facts:
    return {"True": label_of(row), "Predicted": prediction_of(row)}


def label_of(row: Row) -> str:
    return row["label"] if "label" in row else ", ".join(row["labels"]) or "none"


def prediction_of(row: Row) -> str:
    if "prediction" not in row:
        return ", ".join(row["predicted"]) or "none"
    probability = row.get("probability")
    return row["prediction"] + (f" ({probability:.0%})" if isinstance(probability, float) else "")


def _mistakes(results: SampleResults) -> list[Row]:
    rows = [row for row in results.rows if not results.is_right(row)]
    st.subheader("Worst mistakes first" if rows else "No mistakes", anchor=False)
    st.caption(f"{len(rows):,} of {len(results.rows):,} samples are wrong.")
    return rows


def _cell_address(true: str | None, predicted: str | None) -> str:
    return address.here(true=true, predicted=predicted, samples_page=None)


def _matrix(results: SampleResults) -> None:
    names, table = results.confusion
    shares, kept = table / table.sum(1, keepdims=True).clip(1), np.arange(len(names))
    if len(names) > MAX_CLASSES:
        errors = table.sum(0) + table.sum(1) - 2 * table.diagonal()
        kept = np.sort(np.argsort(-errors, kind="stable")[:MAX_CLASSES])
    numbers: list[int] = kept.tolist()
    chosen = address.get("true"), address.get("predicted")

    def cell(true: int, predicted: int) -> Markup:
        if not (count := table[true, predicted]):
            return Markup("<td></td>")
        pair, share = (names[true], names[predicted]), 12 + 60 * shares[true, predicted]
        return Markup(
            '<td style="background: color-mix(in srgb, {} {:.0f}%, transparent)">'
            '<a {} title="{}" {}>{:,}</a></td>'
        ).format(
            "#0d9488" if true == predicted else "#ef4444",
            share,
            markup.leading_to(_cell_address(*pair)),
            "{} predicted as {}".format(*pair),
            Markup('aria-current="true"') if pair == chosen else "",
            count,
        )

    upright = "upright" if max(len(names[n]) for n in numbers) > 5 else ""
    head = Markup('<th title="{0}"><span class="{1}">{0}</span></th>')
    line = Markup('<tr><th title="{0}">{0}</th>{1}</tr>')
    heads = markup.joined(head.format(names[n], upright) for n in numbers)
    lines = markup.joined(
        line.format(names[n], markup.joined(cell(n, m) for m in numbers)) for n in numbers
    )
    whole = Markup(
        '<table class="matrix"><thead><tr><th></th>{}</tr></thead><tbody>{}</tbody></table>'
    )
    markup.show(markup.box("scrolls", whole.format(heads, lines)))
    st.caption(
        "Rows are the true classes, and columns the predicted ones. Click a cell for its samples."
    )
    if len(kept) < len(names):
        st.caption(f"These are the {MAX_CLASSES} most confused of {len(names):,} classes.")
        cells = [
            (names[n], names[m], int(table[n, m])) for n, m in zip(*table.nonzero(), strict=True)
        ]
        markup.download(["True", "Predicted", "Samples"], cells, "confusion")


def _threshold(results: SampleResults) -> tuple[str, float]:
    st.subheader("Threshold", anchor=False)
    with st.container(horizontal=True, gap="medium"):
        name = address.choice("Class", "class", results.classes, results.positive)
        threshold = address.slider("Least probability", "threshold", 0.5)
    at = results.at_threshold(name, threshold)
    shares = {"Precision": at.precision, "Recall": at.recall}
    markup.scores(
        {key: "none" if share is None else f"{share:.1%}" for key, share in shares.items()}
    )
    about = f"Found: {len(at.found):,}. False alarms: {len(at.false_alarms):,}. Missed: {len(at.missed):,}."
    if not results.has_every_probability:
        about += " Only the samples that were predicted as this class can be found."
    st.caption(about)
    _precision_and_recall(results.curve(name), threshold)
    return name, threshold


def _precision_and_recall(curve: Curve, threshold: float) -> None:
    if not len(curve.probability):
        return
    # From the lowest probability up. Its scores hold for every threshold below it too.
    some = np.unique(np.linspace(0, len(curve.probability) - 1, CURVE_POINTS).astype(int))[::-1]
    across, series = np.append(0, curve.probability[some]), []
    for number, (title, values) in enumerate(
        {"Precision": curve.precision, "Recall": curve.recall}.items()
    ):
        data = charts.points(across, np.append(values[-1], values[some]))
        series.append(charts.line(title, data, number, step="start", showSymbol=False))
    series[0]["markLine"] = {
        "symbol": "none",
        "label": {"show": False},
        "data": [{"xAxis": threshold}],
    }
    options = {
        "xAxis": charts.axis("Threshold", min=0, max=1),
        "yAxis": charts.axis(min=0, max=1),
        "legend": charts.legend(one["name"] for one in series),
        "tooltip": {"trigger": "axis"},
        "series": series,
    }
    charts.draw("Precision and recall", options, 230)
