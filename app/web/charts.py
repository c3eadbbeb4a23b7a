"""Charts, drawn by ECharts. It shows names as plain text, and loads sooner than Vega."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import streamlit as st

SERIES = ["#0d9488", "#f59e0b", "#6366f1", "#ec4899", "#84cc16", "#0ea5e9", "#a855f7", "#ef4444"]
FEW_POINTS = 30  # which each get a dot

Options = dict[str, Any]


def draw(title: str, options: Options, height: int = 290, key: str = "") -> None:
    """Draw a chart from ECharts options, with the app's colours and margins."""
    usual = {
        "animation": False,
        "color": SERIES,
        "title": {
            "text": title,
            "left": 0,
            "top": 3,
            "textStyle": {"fontSize": 14, "overflow": "truncate", "width": 320},
        },
        "grid": {"left": 8, "right": 20, "top": 64, "bottom": 28, "containLabel": True},
    }
    with st.container(border=True):
        st.echarts_chart(usual | options, height=height, key=f"chart: {key or title}", alt=title)


def axis(name: str = "", kind: str = "value", **options: Any) -> Options:
    placed = {"nameLocation": "middle", "nameGap": 24, "axisLabel": {"hideOverlap": True}}
    return {"type": kind, "name": name, "scale": True} | placed | options


def legend(names: Iterable[str]) -> Options:
    return {"type": "scroll", "top": 28, "left": 0, "data": list(names)}


def points(across: Iterable[float], up: Iterable[float]) -> list[list[float]]:
    """Pair x and y values, rounded to about seven digits, which halves what is sent."""
    return [[float(f"{x:.9g}"), float(f"{y:.7g}")] for x, y in zip(across, up, strict=True)]


def line(name: str, data: Sequence[Sequence[float]], number: int = 0, **options: Any) -> Options:
    """Build one line series. `number` picks its colour."""
    look = {"showSymbol": len(data) <= FEW_POINTS, "color": SERIES[number % len(SERIES)]}
    return (
        {"type": "line", "name": name, "data": data, "lineStyle": {"width": 1.75}} | look | options
    )


def lines(title: str, across: Options, by_name: Mapping[str, Sequence[Sequence[Any]]]) -> None:
    """Draw a line chart with a series for each name."""
    series = [line(name, data, number) for number, (name, data) in enumerate(by_name.items())]
    parts = {"legend": legend(by_name), "tooltip": {"trigger": "axis"}}
    draw(title, {"xAxis": across, "yAxis": axis(), "series": series} | parts)


def histogram(title: str, name: str, values: Sequence[float]) -> None:
    finite = np.array(values, float)
    counts, edges = np.histogram(finite[np.isfinite(finite)], 30)
    bars = {"type": "bar", "name": "Samples", "data": points((edges[1:] + edges[:-1]) / 2, counts)}
    options = {"xAxis": axis(name), "yAxis": axis(scale=False, minInterval=1), "series": [bars]}
    draw(title, options | {"tooltip": {"trigger": "axis"}})


def bars(title: str, shares: Mapping[str, float]) -> None:
    names = sorted(shares, key=shares.__getitem__)
    series = {"type": "bar", "data": [round(shares[name], 4) for name in names]}
    options = {"xAxis": {"type": "value"}, "yAxis": {"type": "category", "data": names}}
    draw(title, options | {"series": [series], "tooltip": {}}, max(290, 100 + 20 * len(names)))


def paired_bars(title: str, names: Sequence[str], shares: Mapping[str, Sequence[float]]) -> None:
    """Draw each category's shares side by side, with a series for each of `names`."""
    series = [
        {"type": "bar", "name": name, "data": [round(one[number], 4) for one in shares.values()]}
        for number, name in enumerate(names)
    ]
    across = axis(kind="category", data=list(shares))
    parts = {"legend": legend(names), "tooltip": {"trigger": "axis"}, "series": series}
    draw(title, {"xAxis": across, "yAxis": axis(scale=False)} | parts)
