"""A history's final report: one page that holds its own plots."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Iterable, Sequence
from html import escape
from importlib.util import find_spec
from pathlib import Path

from trainway.distributed.history.trackers import RunInfo

MAX_PLOTS = 40
STYLE = "body{font:15px system-ui;margin:2em}td,th{padding:.2em 1.5em .2em 0;text-align:left}"

Curve = dict[int, float]


def write_report(about: RunInfo, history: Path) -> Path:
    """Write `report.html` from a history's JSON Lines file, and return its path."""
    curves: dict[str, Curve] = {}
    with history.open(encoding="utf-8") as file:
        for row in map(json.loads, file):
            step, _ = row.pop("step"), row.pop("time")
            for name, value in row.items():
                if value is not None:
                    curves.setdefault(name, {})[step] = value
    names = [n for n in curves if not (n.endswith(("/min", "/max")) and n[:-4] in curves)]
    values = ((name, [*curves[name].values()]) for name in names)
    summary = [[name, *(f"{n:.5g}" for n in (v[-1], min(v), max(v)))] for name, v in values]
    parts = [f"<!doctype html><meta charset=utf-8><title>{escape(about.project)}</title>"]
    parts += [f"<style>{STYLE}</style><h1>{escape(about.project)}</h1>"]
    parts += [_table(["Metric", "Last", "Least", "Most"], summary)]
    if find_spec("matplotlib"):
        parts += [_plot(name, curves) for name in names[:MAX_PLOTS]]
    else:
        parts += ["<p>For plots, install matplotlib.</p>"]
    if about.hyperparameters:
        parts += [_table(["Hyperparameter", "Value"], about.hyperparameters.items())]
    page = about.folder / "report.html"
    page.write_text("\n".join(parts), encoding="utf-8")
    return page


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join("<tr>" + "".join(f"<td>{escape(str(cell))}" for cell in row) for row in rows)
    return f"<table><tr>{''.join(f'<th>{column}' for column in columns)}{body}</table>"


def _plot(name: str, curves: dict[str, Curve]) -> str:
    from matplotlib.figure import Figure  # noqa: PLC0415 (optional package)

    figure = Figure((5, 3))
    figure.subplots_adjust(0.15, 0.16, 0.97, 0.9)
    axes, steps = figure.subplots(), sorted(curves[name])
    axes.plot(steps, [curves[name][step] for step in steps], marker="." if len(steps) < 50 else "")
    low, high = curves.get(f"{name}/min", {}), curves.get(f"{name}/max", {})
    if spread := sorted(low.keys() & high.keys()):
        axes.fill_between(spread, [low[s] for s in spread], [high[s] for s in spread], alpha=0.25)
    axes.set_title(
        name + (", with the range over ranks" if spread else ""), size=10, parse_math=False
    )
    axes.set_xlabel("step")
    figure.savefig(image := io.BytesIO(), format="png")
    return f'<img alt="{escape(name)}" src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
