"""Finding the metrics and the model among what a user's script has left."""

from __future__ import annotations

import json
import math
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from trainway import metrics, packages, snapshots
from trainway.data.table_files import read_table
from trainway.errors import BadInput
from trainway.files import building, digest_of
from trainway.recipes import builtin
from trainway.recipes.base import Scores
from trainway.runs.jobs import folder_of
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.model import flatten
from trainway.spec.yaml_text import decode_text

METRICS = "metrics.json"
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
NOT_MODELS = (".log", ".txt", ".csv", ".jsonl", ".png", ".html", METRICS)
WHERE_MODELS_GO = "Have the script save it in {output}, or name it as script.model."


def _written(run: Run, job_folder: str) -> dict[str, list[str]]:
    """The files that the script made, in its output folder and in its working folder."""
    code = run.home / run.read().inputs["code"]
    places = {}
    for place in (f"{job_folder}/output", f"{job_folder}/work"):

        def is_new(name: str, size: int, place: str = place) -> bool:
            given = code / name
            if place.endswith("output") or not given.is_file() or given.stat().st_size != size:
                return "__pycache__" not in name
            # One left in the user's folder by an earlier run counts only if it was overwritten.
            matters = name.endswith((*MODEL_FILES, METRICS, *PREDICTIONS))
            return matters and given.read_bytes() != run.target.read(f"{place}/{name}")

        places[place] = [
            n for n, size in sorted(run.target.sizes(place).items()) if is_new(n, size)
        ]
    return places


def _find(run: Run, job_folder: str, *wanted: str) -> str | None:
    for place, names in _written(run, job_folder).items():
        for name in sorted(names, key=lambda name: name.count("/")):
            if name.rpartition("/")[2] in wanted:
                return f"{place}/{name}"
    return None


def _numbers(values: Mapping[str, Any]) -> Scores:
    plain = {name: value for name, value in values.items() if type(value) in (int, float)}
    return {name: float(value) for name, value in plain.items() if math.isfinite(value)}


def _metrics_file(run: Run, job_folder: str) -> Scores:
    if not (path := _find(run, job_folder, METRICS)):
        return {}
    try:
        stored = json.loads(decode_text(run.target.read(path)))
    except (ValueError, RecursionError) as error:
        run.warn(f"{path} is not JSON, and is ignored: {error}.")
        return {}
    stored = stored[-1] if isinstance(stored, list) and stored else stored  # one for each epoch
    if not isinstance(stored, dict):
        run.warn(f'{path} is ignored, since it is not like {{"accuracy": 0.9}}.')
        return {}
    return _numbers(flatten(stored, separator="/"))


def reported(run: Run, job_folder: str, logged: Mapping[str, float]) -> Scores:
    """The last values in MLflow, which has `History`'s too, and then those of `metrics.json`."""
    spread = [name for name in logged if name.endswith(("/min", "/max")) and name[:-4] in logged]
    own = {k: v for k, v in logged.items() if k not in spread and not k.startswith("evaluation/")}
    return _counted(_numbers(own) | _metrics_file(run, job_folder))


def fetch_history_report(run: Run, job_folder: str, report: Path) -> None:
    pages = [
        name for name in run.target.sizes(f"{job_folder}/attempts") if name.endswith("/report.html")
    ]
    if pages:
        run.target.fetch(f"{job_folder}/attempts/{max(pages)}", report / "history-report.html")


def _counted(scores: Scores) -> Scores:
    return {
        "split": None,
        **scores,
        "samples": int(scores["samples"]) if "samples" in scores else None,
    }


def evaluated(run: Run, job_folder: str, report: Path | None) -> tuple[Scores, set[str] | None]:
    """An evaluation command's scores, and the ids of its samples if it wrote them."""
    scores, path = _metrics_file(run, job_folder), _find(run, job_folder, *PREDICTIONS)
    if not path:
        if not scores:
            raise BadInput(
                "script.evaluate left no scores.",
                f"Have it write {METRICS} or {PREDICTIONS[0]} in {{output}}.",
            )
        return _counted(scores), None
    name = path.rpartition("/")[2]
    with tempfile.TemporaryDirectory() as scratch:
        (copy := Path(report or scratch, name)).write_bytes(run.target.read(path))
        table = read_table(copy, name, "prediction")
    columns = {
        key: table.column(key, "its header to id,label,prediction")
        for key in ("id", "label", "prediction")
    }
    rows = [{key: row[column] for key, column in columns.items()} for _, row in table.rows]
    repeated = [id for id, count in Counter(row["id"] for row in rows).items() if count > 1]
    if repeated or not rows:
        raise BadInput(
            f"{name} scores the sample {repeated[0]} more than once."
            if rows
            else f"{name} is empty."
        )
    classes = sorted({row["label"] for row in rows})
    if not any(
        "." in label and label.lstrip("-").replace(".", "", 1).isdecimal() for label in classes
    ):
        scores = scores | metrics.agreement(rows, classes)
        if report:
            from trainway import figures

            figures.confusion_matrix(rows, classes, report / "confusion-matrix.png")
    return _counted(scores | {"samples": len(rows)}), {row["id"] for row in rows}


def _model_files(run: Run) -> tuple[str, list[str]]:
    assert run.spec.script
    (output, outputs), (work, others) = _written(
        run, folder_of(run.target, run.id, "train")
    ).items()
    if pattern := run.spec.script.model:
        pattern = os.path.normpath(pattern.removeprefix("{output}/"))
        for place, names in ((output, outputs), (work, others)):
            if matches := [
                n for n in names if any(fnmatch(n, p) for p in (pattern, f"{pattern}/*"))
            ]:
                return place, matches
        left = ", ".join([*outputs, *others][:10]) or "nothing"
        raise BadInput(f"The script left no {pattern}, which script.model names. It left {left}.")
    if any(not name.lower().endswith(NOT_MODELS) for name in outputs):
        return output, [name for name in outputs if name != METRICS]
    weights = [name for name in others if name.lower().endswith(MODEL_FILES)]
    folders = tuple(name.rpartition("/")[0] + "/" for name in weights if "/" in name)
    return work, [name for name in others if name in weights or name.startswith(folders)]


def collect_model(run: Run, tracking: Tracking) -> Path | None:
    """A folder of this machine with the script's model, or else the last that it logged to MLflow."""
    folder = run.home / "cache" / f"left-{digest_of([run.id, len(run.read().attempts)])[:32]}"
    if folder.exists():
        return folder
    place, names = _model_files(run)
    outputs = tracking.patiently(lambda: tracking.client.get_run(tracking.run_id)).outputs
    logged = (
        [tracking.client.get_logged_model(m.model_id) for m in outputs.model_outputs]
        if outputs
        else []
    )
    if not names and not logged:
        return None
    with building(folder) as scratch:
        for name in names:
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            run.target.fetch(f"{place}/{name}", scratch / name)
        if not names:
            from mlflow.artifacts import download_artifacts

            newest = max(logged, key=lambda model: model.creation_timestamp)
            download_artifacts(
                newest.artifact_location, dst_path=str(scratch), tracking_uri=tracking.uri
            )
        while len(entries := list(scratch.iterdir())) == 1 and entries[0].is_dir():
            wrapper = entries[0].rename(scratch / ".wrapper")
            for path in list(wrapper.iterdir()):
                path.rename(scratch / path.name)
            wrapper.rmdir()
    return folder


def save_for_mlflow(model: Path, into: Path, lineage: dict[str, Any]) -> None:
    """An MLflow model stays one. Other files get an `MLmodel` with their lineage and no flavour."""
    from mlflow.models import Model

    is_mlflow = (model / "MLmodel").exists()
    shutil.copytree(model, into if is_mlflow else packages.package_in(into))
    described = Model.load(str(into)) if is_mlflow else Model()
    described.metadata = {**(described.metadata or {}), "lineage": lineage}
    described.save(str(into / "MLmodel"))


def digest(run: Run, model: Path) -> str:
    """Of the tensors where they can be read without running the model's code, else of the files."""
    files = {
        path.relative_to(model).as_posix(): path
        for path in sorted(model.rglob("*"))
        if path.is_file()
    }
    if safetensors := [path for path in files.values() if path.suffix == ".safetensors"]:
        if len({path.parent for path in safetensors}) == 1:
            return packages.weights_sha256(*safetensors)
    elif own := {name: path for name, path in files.items() if path.suffix in TORCH_FILES}:
        pins = (run.folder / "packages.txt").read_text().split()
        with tempfile.TemporaryDirectory(dir=run.folder) as scratch:
            into = Path(scratch, "all.safetensors")
            request = {
                "files": {str(p): n if len(own) > 1 else "" for n, p in own.items()},
                "into": str(into),
            }
            readable = {"torch", "safetensors", "numpy"} <= {pin.partition("==")[0] for pin in pins}
            if readable and builtin.ask_in_environment(
                run, "training.tensors", request, "Digesting the weights"
            ):
                return packages.weights_sha256(into)
    return snapshots.digest(files)
