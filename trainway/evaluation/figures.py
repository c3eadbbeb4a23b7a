"""The figures of an evaluation, a scaling study and a check for drift."""

from __future__ import annotations

import base64
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from trainway.evaluation.metrics import confusion
from trainway.evaluation.ranking import Curve
from trainway.evaluation.rows import Row

if TYPE_CHECKING:
    from trainway.evaluation.drift import Shift

MAX_SHIFTS = 9
MAX_CLASSES, MAX_COLUMNS = 40, 30
MAX_CURVES = 10
COLUMNS, MAX_MISTAKES = 6, 24


def draw_confusion_matrix(rows: Sequence[Row], classes: Sequence[str], path: Path) -> None:
    """Draw the confusion matrix, of the most confused classes if there are many."""
    names, table = confusion(rows, classes)
    title = f"{len(rows):,} samples"
    if len(names) > MAX_CLASSES:
        errors = table.sum(0) + table.sum(1) - 2 * table.diagonal()
        worst = np.sort(np.argsort(-errors, kind="stable")[:MAX_CLASSES])
        title += f"; the {MAX_CLASSES} most confused of {len(names)} classes"
        names, table = [names[index] for index in worst], table[np.ix_(worst, worst)]
    side = max(4.5, 2 + 0.42 * len(names))
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    shares = table / table.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    labels = [_short(name) for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(names)), labels, parse_math=False)
    axes.set(xlabel="Predicted", ylabel="True", title=title)
    for y, x in zip(*table.nonzero(), strict=True):
        color = "white" if shares[y, x] > 0.5 else "black"
        axes.text(x, y, str(table[y, x]), ha="center", va="center", color=color, size=8)
    _save(figure, path)


def draw_worst_mistakes(
    rows: Sequence[Row], thumbnails: Callable[[list[str]], list[str]], path: Path, title: str = ""
) -> None:
    """Draw the misclassified images with the highest loss.

    `thumbnails` gives the images of some ids, in base 64.
    """
    wrong = [row for row in rows if row["label"] != row["prediction"]]
    worst = sorted(wrong, key=lambda row: -row["loss"])[:MAX_MISTAKES]
    lines = max(1, math.ceil(len(worst) / COLUMNS))
    figure = Figure((2 * COLUMNS, 2.4 * lines + 0.4))
    title = title or f"Mistakes: {len(wrong):,} of {len(rows):,}"
    figure.suptitle(f"{title}, worst first")
    figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.95 / figure.get_figheight(), 0.08, 0.35)
    images = thumbnails([row["id"] for row in worst])
    for number, (row, image) in enumerate(zip(worst, images, strict=True), 1):
        axes = figure.add_subplot(lines, COLUMNS, number)
        axes.imshow(Image.open(io.BytesIO(base64.b64decode(image))))
        predicted = f"predicted {_short(row['prediction'])} ({row['probability']:.0%})"
        caption = (
            f"{_short(row['id'].rpartition('/')[2], 30)}\nis {_short(row['label'])}\n{predicted}"
        )
        axes.set_title(caption, size=8, parse_math=False)
        axes.set_axis_off()
    _save(figure, path)


def draw_ranking_curves(curves: Mapping[str, Curve], report: Path) -> None:
    """Draw the ROC and the precision-recall curve of each class."""
    for file, across, up in (
        ("roc-curve.png", "false_positive_rate", "recall"),
        ("precision-recall-curve.png", "recall", "precision"),
    ):
        figure = Figure((6.5, 4.5), layout="constrained")
        axes = figure.subplots()
        lines = []
        for curve in curves.values():
            start = curve.precision[0] if up == "precision" else 0
            points = np.append(0, getattr(curve, across)), np.append(start, getattr(curve, up))
            lines += axes.plot(*points, drawstyle="steps-pre" if up == "precision" else "default")
        titles = (name.replace("_", " ").capitalize() for name in (across, up))
        axes.set(xlabel=next(titles), ylabel=next(titles), xlim=(0, 1.01), ylim=(0, 1.01))
        legend = figure.legend(lines, [_short(name) for name in curves], loc="outside right upper")
        for text in legend.get_texts():
            text.set_parse_math(False)
        _save(figure, report / file)


def draw_importance(by_column: dict[str, float], path: Path) -> None:
    """Draw the permutation importance of the most important columns."""
    shown = sorted(by_column, key=by_column.__getitem__)[-MAX_COLUMNS:]
    figure = Figure((7, 1.2 + 0.28 * len(shown)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(shown)), [by_column[name] for name in shown])
    axes.set_yticks(range(len(shown)), [_short(name, 30) for name in shown], parse_math=False)
    axes.set(xlabel="Growth of the loss when the column is shuffled", title="Feature importance")
    _save(figure, path)


def draw_predicted_against_true(rows: Sequence[Row], path: Path) -> None:
    """Draw a regression's predictions against its labels."""
    some = rows[:: max(1, len(rows) // 5000)]
    figure = Figure((5, 5), layout="constrained")
    axes = figure.subplots()
    axes.scatter([row["label"] for row in some], [row["prediction"] for row in some], 6, alpha=0.4)
    axes.axline((some[0]["label"],) * 2, slope=1, color="grey", linewidth=1)
    axes.set(xlabel="True", ylabel="Predicted", title=f"{len(rows):,} samples")
    _save(figure, path)


def draw_scaling(report: dict[str, Any], path: Path) -> None:
    """Draw a scaling study's time and cost by size."""
    rows = [row for row in report["sizes"] if row["seconds"]]
    sizes = [row["size"] for row in rows]
    unit = report["unit"]
    ahead = [rows[-1], *report["projections"]]
    figure = Figure((10, 3.8), layout="constrained")
    times, spent = figure.subplots(1, 2)
    for axes, of, best in (
        (times, lambda row: row["seconds"], "fastest"),
        (spent, lambda row: row["seconds"] * row["size"], "cheapest"),
    ):
        axes.plot(sizes, [*map(of, rows)], "o-", label="measured")
        axes.plot(
            [row["size"] for row in ahead],
            [*map(of, ahead)],
            "x:",
            color="grey",
            markevery=slice(1, None),
            label="projected",
        )
        axes.plot(report[best], of(rows[sizes.index(report[best])]), "*", markersize=16, label=best)
        axes.set_xscale("log", base=2)
        ticks = sizes + [row["size"] for row in ahead[1:]]
        axes.set_xticks(ticks, map(str, ticks))
        axes.set(xlabel=unit.title(), ylim=(0, None))
        axes.legend()
    times.set_title(f"Seconds {report['timed']}", parse_math=False)
    spent.set_title(f"Seconds times {unit}")
    _save(figure, path)


def _short(text: str, most: int = 20) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _save(figure: Figure, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(path, dpi=100)


def draw_drift(shifts: Sequence[Shift], path: Path) -> None:
    """Draw the reference beside the new inputs, for the first few of `shifts`."""
    shown = shifts[:MAX_SHIFTS]
    columns = min(3, len(shown))
    lines = math.ceil(len(shown) / columns)
    figure = Figure((4.2 * columns, 3.2 * lines + 0.4), layout="constrained")
    for number, shift in enumerate(shown, 1):
        axes = figure.add_subplot(lines, columns, number)
        _draw_shares(axes, shift)
        title = f"{_short(shift.name, 28)}: {shift.shift:.2f}" + (
            ", drifted" if shift.drifted else ""
        )
        axes.set_title(title, color="firebrick" if shift.drifted else "black", parse_math=False)
        if shift.distance == "energy":
            axes.set_xlabel("Distance to the nearest in the reference")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    _save(figure, path)


def _draw_shares(axes: Any, shift: Shift) -> None:
    shares = shift.shares()
    places, (before, after) = np.arange(len(shares)), zip(*shares.values(), strict=True)
    axes.bar(places - 0.2, before, 0.4, label="Reference")
    axes.bar(places + 0.2, after, 0.4, label="New inputs")
    step = math.ceil(len(shares) / MAX_CURVES)
    slanted = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}  # or dates would overlap
    axes.set_xticks(places[::step], map(_short, list(shares)[::step]), parse_math=False, **slanted)
    axes.set_ylabel("Share")
