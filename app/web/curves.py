"""Curves, with their controls: the axis, smoothing, a log scale and zoom."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import streamlit as st

from app.web import address, charts, markup
from trainway.core.formatting import counted

if TYPE_CHECKING:
    from trainway.runs.curves import Curve

    Charts = Mapping[str, Mapping[str, Curve]]  # by title, and then by series

AXES = {"Step": "steps", "Epoch": "epochs", "Time": "seconds"}
TITLES = {
    "loss": "Loss",
    "accuracy": "Accuracy",
    "lr": "Learning rate",
    "samples_per_second": "Samples per second",
}
CHARTS_PER_PAGE = 12
ZOOM_BAR = {
    "grid": {"left": 8, "right": 20, "top": 64, "bottom": 52, "containLabel": True},
    "dataZoom": [
        {"type": "slider", "height": 14, "bottom": 8, "showDetail": False, "brushSelect": False}
    ],
}


@dataclass(frozen=True)
class View:
    """The state of the controls above the charts."""

    axis: str
    smoothing: float
    is_log: bool
    steps: tuple[float, float]
    is_live: bool


def by_measure(curves: Mapping[str, Curve]) -> Charts:
    """Group curves into charts, so that `train/loss` and `val/loss` share one.

    The usual ones come first, and the system's last.
    """

    def place(name: str) -> tuple[bool, int, str]:
        leaf = name.rpartition("/")[2]
        return name.startswith("system/"), [*TITLES, leaf].index(leaf), leaf

    found: dict[str, dict[str, Curve]] = {}
    for name in sorted(curves, key=place):
        leaf = name.rpartition("/")[2]
        found.setdefault(TITLES.get(leaf, leaf), {})[name] = curves[name]
    return found


def show(by_title: Charts, is_live: bool = False, names: Sequence[str] = ()) -> None:
    """Draw the controls and the charts. A series that is among `names` has one colour in all charts."""
    everything = [curve for curves in by_title.values() for curve in curves.values()]
    if not everything:
        st.caption("There are no curves yet." if is_live else "There are no curves.")
        return
    view = _controls(everything, is_live)
    if not any(len(curve.between(*view.steps)) for curve in everything):
        st.info("Nothing was logged in this range of steps.")
        return
    titles = markup.paged(list(by_title), "charts", CHARTS_PER_PAGE)
    with st.grid(2, min_column_width=330):
        for title in titles:
            _chart(title, by_title[title], view, list(names or by_title[title]))
    for title in by_title:
        for name, curve in by_title[title].items():
            if count := len(curve.non_finite_steps):
                first = f"the first at step {curve.non_finite_steps[0]:,.0f}"
                st.warning(
                    markup.text(f"{name} is NaN or infinite at {counted(count, 'step')}, {first}.")
                )
    last = max(curve.steps[-1] for curve in everything)
    drag = "" if is_live else ", or drag the ends of the bar under a chart"
    st.caption(
        f"From MLflow, up to step {last:,.0f}. To zoom, give a range of steps{drag}. "
        "A long curve is drawn by the highest and lowest value of each stretch."
    )


def _controls(curves: list[Curve], is_live: bool) -> View:
    has_epochs = all(curve.epochs is not None for curve in curves)
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        axis = address.buttons(
            "Axis", "axis", [name for name in AXES if has_epochs or name != "Epoch"]
        )
        smoothing = address.slider("Smoothing", "smoothing", 0.0, 0.99, width=200)
        is_log = address.toggle("Log scale", "log")
        with st.container(horizontal=True, width="content"):  # These two wrap together.
            first = address.whole_number("From step", "from", placeholder="First", width=130)
            last = address.whole_number("To step", "to", placeholder="Last", width=130)
    steps = first or 0, math.inf if last is None else last
    return View(axis, smoothing, is_log, steps, is_live)


def _chart(title: str, curves: Mapping[str, Curve], view: View, names: list[str]) -> None:
    def data(curve: Curve) -> list[list[float]]:
        part = curve.between(*view.steps).thinned()
        found = charts.points(getattr(part, AXES[view.axis]), part.values)
        return [point for point in found if point[1] > 0] if view.is_log else found

    series = []
    for name, curve in curves.items():
        number = names.index(name)
        if view.smoothing and len(curve) > charts.FEW_POINTS:  # The raw curve keeps its spikes.
            faint = {"lineStyle": {"width": 1, "opacity": 0.3}, "tooltip": {"show": False}}
            series.append(charts.line(name, data(curve), number, showSymbol=False, **faint))
            curve = curve.smoothed(view.smoothing)
        series.append(charts.line(name, data(curve), number))
    name = "Seconds" if view.axis == "Time" else view.axis
    options: charts.Options = {
        "xAxis": charts.axis(name, minInterval=int(view.axis == "Step"), boundaryGap=[0, 0]),
        "yAxis": charts.axis(kind="log" if view.is_log else "value"),
        "legend": charts.legend(curves),
        "tooltip": {"trigger": "axis"},
        "series": series,
    }
    if not view.is_live:  # A chart forgets this zoom whenever it gets new points.
        options |= ZOOM_BAR
    charts.draw(title, options, key=f"{title} by {view.axis}")
