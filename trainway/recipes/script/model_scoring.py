"""Scoring a script's registered model on labelled data, without a command of the user's."""

# ruff: noqa: PLC0415 (matplotlib and pyarrow are slow to import)

from __future__ import annotations

import json
from pathlib import Path

from trainway.core.caches import build_cached_folder, is_cached
from trainway.core.errors import BadInput, suggest
from trainway.core.files import digest_of
from trainway.data.labels.label_cells import label_key
from trainway.data.store.versions import Store
from trainway.evaluation import metrics
from trainway.evaluation.problems import MultiClass, Regression
from trainway.evaluation.rows import Row
from trainway.models.config import read_config
from trainway.recipes.base import HeldOut, Scored
from trainway.recipes.common import builtin, data_access
from trainway.recipes.data_kinds import kind_named
from trainway.recipes.script.inputs import ScriptRows
from trainway.runs.run import Run


def score(run: Run, held_out: HeldOut, report: Path) -> Scored:
    """Score a script's registered model on the held-out samples.

    Raises:
        BadInput: If the data has no labels, or the model's predictions do not fit them.
    """
    from trainway.evaluation import figures

    dataset = held_out.dataset
    split, classes = held_out.split, dataset.classes
    if dataset.kind == "text" and not classes:
        raise BadInput(
            f"{dataset.source} has no labels to score by.",
            "Set data.label.",
            code="label.no_label_column",
        )
    ids = data_access.ids_in(run, held_out)
    rows = builtin.score(run, held_out, _pack_samples(run, held_out), ids, {}, report)["challenger"]
    about = {"split": split, "samples": len(ids)}
    if not classes:
        rows = [row | {"prediction": _number(row["prediction"])} for row in rows]
        figures.draw_predicted_against_true(rows, report / "predicted-against-true.png")
        return Scored(about | metrics.regression(rows) | {"per_sample": rows}, None, Regression())
    rows = _match_to_classes(rows, classes)
    figures.draw_confusion_matrix(rows, classes, report / "confusion-matrix.png")
    scores = about | metrics.agreement(rows, classes) | {"per_sample": rows}
    return Scored(scores, None, MultiClass(classes))


def _number(prediction: str | float) -> float:
    try:
        return float(prediction)
    except ValueError:
        cause = f"The labels are quantities, but the model predicts the class {prediction}."
        raise BadInput(
            cause,
            "Set data.task=classification, or check data.label.",
            code="script.not_regression",
        ) from None


def _match_to_classes(rows: list[Row], classes: list[str]) -> list[Row]:
    """Spell each prediction like the data's class, and refuse a model that predicts none of them."""
    spelling = {label_key(name): name for name in classes}
    predicted = [str(row["prediction"]) for row in rows]
    if not any(label_key(name) in spelling for name in predicted):
        raise BadInput(
            f"The model predicts {predicted[0]} and the like, which are not the data's classes.",
            f"Train with script.classes, which names its outputs. {suggest('', classes)}",
            code="script.unknown_classes",
        )
    return [
        row | {"prediction": spelling.get(label_key(name), name)}
        for row, name in zip(rows, predicted, strict=True)
    ]


def _pack_samples(run: Run, held_out: HeldOut) -> Path:
    """Pack the held-out samples. A table becomes JSON Lines with its cells as they were written."""
    dataset = held_out.dataset
    packed = data_access.pack_held_out(run, held_out, kind_named(dataset.kind))
    if dataset.kind != "table":
        return packed
    import pyarrow.parquet

    config = read_config(run.home / run.read().inputs["model"])
    key = digest_of(["as written", packed.name, config.get("schema"), config.get("styles")])
    folder = run.home / "cache" / f"table-{key[:32]}"
    if is_cached(folder):
        return folder
    assert run.spec.data
    label = Store(run.home).manifest(dataset.digest).columns["label"]
    data = run.spec.data.model_copy(update={"label": label})
    reader = ScriptRows(run.home, config, data, Path(), run.folder, run.progress)
    reader.require_here(dataset)
    table = packed / "rows.parquet"
    known = pyarrow.parquet.read_table(table, columns=["id", "label"]).to_pydict()
    labels = dict(zip(known["id"], known["label"], strict=True))
    with build_cached_folder(folder) as scratch, (scratch / "documents.jsonl").open("w") as lines:
        for item in (item for item in reader.read_version(dataset) if item["input"] in labels):
            if "error" in item:
                raise BadInput(
                    f"{item['input']}: {item['error']}.",
                    "Correct it, or remove the row.",
                    code="table.invalid_cell",
                )
            about = {"id": item["input"], "label": labels[item["input"]]}
            lines.write(json.dumps(item | about) + "\n")
    return folder
