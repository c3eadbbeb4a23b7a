"""Finding the metrics among what a user's script has left."""

# ruff: noqa: PLC0415 (matplotlib is slow to import)

from __future__ import annotations

import json
import math
import re
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput
from trainway.core.tables import from_csv
from trainway.core.text import decode_text
from trainway.data.formats.table import key_of
from trainway.data.formats.table_files import read_table
from trainway.evaluation import metrics
from trainway.evaluation.problems import MultiClass, Problem, Regression
from trainway.evaluation.rows import Row, Scores
from trainway.evaluation.sample_results import SampleResults
from trainway.recipes.script import hints
from trainway.recipes.script.file_times import file_times
from trainway.runs.job_files import JobFiles
from trainway.runs.run import Run
from trainway.runtime.capture.points import SOURCES
from trainway.spec.model import flatten
from trainway.tracking.mlflow_store import safe_name

METRICS = "metrics.json"
OUTPUT_BYTES = 2**16  # of its end, from which patterns are suggested
PREDICTIONS = ("predictions.csv", "predictions.jsonl")
TORCH_FILES = (".pt", ".pth", ".bin", ".ckpt")
MODEL_FILES = (
    *TORCH_FILES,
    ".safetensors",
    ".onnx",
    ".keras",
    ".h5",
    ".joblib",
    ".pkl",
    ".skops",
    ".ubj",
)


def list_written_files(run: Run, job_folder: str) -> dict[str, list[str]]:
    """List the files that the script made, in its output folder and in its working folder."""
    code = run.home / run.read().inputs["code"]
    places = {}
    for place in (f"{job_folder}/output", f"{job_folder}/work"):

        def is_new(name: str, size: int, place: str = place) -> bool:
            given = code / name
            if place.endswith("output") or not given.is_file() or given.stat().st_size != size:
                return "__pycache__" not in name
            # One left in the user's folder by an earlier run counts only if it was overwritten.
            matters = name.endswith((*MODEL_FILES, METRICS, *PREDICTIONS))
            return matters and given.read_bytes() != run.target.storage.read(f"{place}/{name}")

        places[place] = [
            n for n, size in sorted(run.target.storage.sizes(place).items()) if is_new(n, size)
        ]
    return places


def _find(run: Run, job_folder: str, *wanted: str) -> str | None:
    """Find a file by name: the finished attempt's, the least deep, and then the newest."""
    times, found = file_times(run, job_folder), []
    for order, (place, names) in enumerate(list_written_files(run, job_folder).items()):
        for name in (name for name in names if name.rpartition("/")[2] in wanted):
            path = f"{place}/{name}"
            rank = path in times.earlier, order, name.count("/"), -times.of(path)
            found.append((rank, path))
    return min(found)[1] if found else None


def _numbers(values: Mapping[str, Any]) -> Scores:
    plain = {name: value for name, value in values.items() if type(value) in (int, float)}
    # None stands for a non-finite value, which must overrule an earlier, better one.
    return {name: float(value) if math.isfinite(value) else None for name, value in plain.items()}


def _metrics_file(run: Run, path: str | None) -> Scores:
    if not path:
        return {}
    try:
        stored = json.loads(decode_text(run.target.storage.read(path)))
    except (ValueError, RecursionError) as error:
        run.log.warning(f"{path} is not JSON, and is ignored: {error}.")
        return {}
    stored = stored[-1] if isinstance(stored, list) and stored else stored  # one for each epoch
    if not isinstance(stored, dict):
        run.log.warning(f'{path} is ignored, since it is not like {{"accuracy": 0.9}}.')
        return {}
    return _numbers(flatten(stored, separator="/"))


def last_values(run: Run) -> dict[str, float]:
    """Return each metric's last value: of the last attempt, in the source that overrules the others."""
    best: dict[str, tuple[tuple[int, int, float], float]] = {}
    for event in JobFiles(run.target.storage, run.job_folder("train")).events():
        if event["kind"] in ("metrics", "gate_only"):
            order = event["attempt"], SOURCES.index(event.get("source", "script")), event["time"]
            for name, value in event["values"].items():
                if name not in best or order >= best[name][0]:
                    best[name] = order, value
    return {name: value for name, (_, value) in best.items()}


def read_reported_scores(run: Run, in_mlflow: Mapping[str, float]) -> Scores:
    """Collect the last values that the script has logged, and then those of `metrics.json`.

    `in_mlflow` adds the metrics that came there past Trainway's hooks, as from another language.
    """
    last = last_values(run)
    known = set(map(safe_name, last))
    logged = {name: value for name, value in in_mlflow.items() if name not in known} | last
    spread = [name for name in logged if name.endswith(("/min", "/max")) and name[:-4] in logged]
    from_script = {
        name: value
        for name, value in logged.items()
        if name not in spread and (name in last or not name.startswith(("evaluation/", "system/")))
    }
    path = _find(run, run.job_folder("train"), METRICS)
    if path in file_times(run, run.job_folder("train")).earlier:  # An interrupted attempt left it.
        return _with_sample_count(_metrics_file(run, path) | _numbers(from_script))
    return _with_sample_count(_numbers(from_script) | _metrics_file(run, path))


def warn_of_gaps(run: Run, scores: Scores) -> None:
    """Warn of the metrics that the script did not report."""
    assert run.spec.script
    metric, names = run.spec.gate.metric, set(scores) - {"split", "samples"}
    for name in run.spec.script.metrics.keys() - names:
        run.log.warning(f"script.metrics.{name} matched nothing that rank 0 printed.")
    if not names:
        run.log.warning(no_metrics_hint(run, metric))


def no_metrics_hint(run: Run, metric: str) -> str:
    return hints.no_metrics(end_of_output(run), "accuracy" if metric == "auto" else metric)


def end_of_output(run: Run) -> bytes:
    """Read the end of rank 0's log in the last attempt."""
    attempts = f"{run.job_folder('train')}/attempts"
    logs = run.target.storage.sizes(attempts, r"/rank-0\.log$")
    if not logs:
        return b""
    last = max(logs)
    return run.target.storage.read(f"{attempts}/{last}", max(0, logs[last] - OUTPUT_BYTES))


def fetch_history_report(run: Run, job_folder: str, report: Path) -> None:
    pages = [
        name
        for name in run.target.storage.sizes(f"{job_folder}/attempts")
        if name.endswith("/report.html")
    ]
    if pages:
        run.target.storage.fetch(
            f"{job_folder}/attempts/{max(pages)}", report / "history-report.html"
        )


def _with_sample_count(scores: Scores) -> Scores:
    return {
        "split": None,
        **scores,
        "samples": int(scores["samples"]) if scores.get("samples") else None,
    }


def plain_label(cell: str) -> str:
    """Strip a label, and any zero decimals, so that 1.0 is 1."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", cell.strip())


def read_evaluation(
    run: Run, job_folder: str, report: Path | None
) -> tuple[Scores, set[str] | None]:
    """Read an evaluation command's scores, and the ids of its samples if it wrote them."""
    scores = _metrics_file(run, _find(run, job_folder, METRICS))
    path = _find(run, job_folder, *PREDICTIONS)
    if not path:
        if not scores:
            raise BadInput(
                "script.evaluate left no scores.",
                f"Have it write {METRICS} or {PREDICTIONS[0]} in {{output}}.",
                code="script.no_scores",
            )
        return _with_sample_count(scores), None
    name = path.rpartition("/")[2]
    with tempfile.TemporaryDirectory() as scratch:
        (copy := Path(report or scratch, name)).write_bytes(run.target.storage.read(path))
        table = read_table(copy, name, "prediction")
        written = [row for _, row in table.rows]
    columns = {
        key: table.column(key, "its header to id,label,prediction")
        for key in ("id", "label", "prediction")
    }
    rows: list[Row] = [
        {
            "id": row[columns["id"]],
            "label": row[columns["label"]],
            "prediction": row[columns["prediction"]],
        }
        for row in written
    ]
    if run.spec.gate.slices != "auto":
        sliced = [table.column(one, "gate.slices to its columns") for one in run.spec.gate.slices]
        for row, cells in zip(rows, written, strict=True):
            row["slices"] = {column: cells[column].strip() for column in sliced}
    for row in rows:
        row |= {"label": plain_label(row["label"]), "prediction": plain_label(row["prediction"])}
    repeated = [id for id, count in Counter(row["id"] for row in rows).items() if count > 1]
    if repeated or not rows:
        raise BadInput(
            f"{name} scores the sample {repeated[0]} more than once."
            if rows
            else f"{name} is empty.",
            code="script.invalid_predictions",
        )
    classes = sorted({row["label"] for row in rows})
    if not any(
        "." in label and label.lstrip("-").replace(".", "", 1).isdecimal() for label in classes
    ):
        scores = scores | metrics.agreement(rows, classes)
        if not {row["prediction"] for row in rows} & set(classes):
            run.log.warning(f"No prediction in {name} is one of its labels, such as {classes[0]}.")
        if report:
            from trainway.evaluation import figures

            figures.draw_confusion_matrix(rows, classes, report / "confusion-matrix.png")
        scores["per_sample"] = sorted(rows, key=lambda row: row["id"])
    return _with_sample_count(scores | {"samples": len(rows)}), {row["id"] for row in rows}


def problem_of(scores: Scores) -> Problem:
    """Return the problem of a script's predictions, which are scored only if they are classes."""
    return MultiClass(tuple(scores["per_class"])) if "per_sample" in scores else ReportedScores()


class ReportedScores(Problem):
    """A script's scores, without results for each sample."""

    metrics = ("accuracy",)  # what the gate looks for if none of the script's metrics suits


def read_sample_results(run: Run) -> SampleResults | None:
    """Read back the predictions that `script.evaluate` wrote, or Trainway for a registered model."""
    files = (run.folder / "report" / name for name in PREDICTIONS)
    if not (file := next(filter(Path.exists, files), None)):
        return None
    if run.spec.script and run.spec.script.evaluate:
        table = read_table(file, file.name, "prediction")
        cells = [{key_of(name): row[name] for name in table.columns} for _, row in table.rows]
        cells = [
            row | {key: plain_label(row[key]) for key in ("label", "prediction")} for row in cells
        ]
    else:
        cells = from_csv(file)
    if classes := tuple((run.read().metrics or {}).get("per_class") or ()):
        return SampleResults.of_table(cells, MultiClass(classes))
    try:
        return SampleResults.of_table(cells, Regression())
    except ValueError:  # A script may predict anything, such as a text.
        return SampleResults.of_table(cells, Problem())
