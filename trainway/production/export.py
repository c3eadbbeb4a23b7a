"""Exporting a registered model, scoring the export, and storing it with its version."""

from __future__ import annotations

import math
import subprocess
import sys
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TypedDict, cast

from trainway.core.errors import BadInput
from trainway.core.extras import require
from trainway.core.files import build_folder, write_json
from trainway.core.home import Home, starting_folder
from trainway.core.progress import Progress, silent
from trainway.environments import snapshots
from trainway.execution.subprocesses import call_subprocess
from trainway.models import exporters
from trainway.models.descriptions import ExportFacts
from trainway.production import docker, training_data
from trainway.production.model_runs import RegisteredVersion
from trainway.production.servable import Servable
from trainway.recipes.common.replies import ExportReply
from trainway.runs.results import headline
from trainway.tracking import permissions

TOLERANCE = 0.01
REPORT = "export.json"
NEEDS = ("onnx", "onnxruntime", "onnxscript")


class OriginalFacts(TypedDict, total=False):
    """The scores, size and speed of the model that was exported. The format `docker` has none."""

    metrics: dict[str, float]
    bytes: int
    samples_per_second: float


class ExportJson(TypedDict):
    """An `Export` as `--json` prints it."""

    model: str
    format: str
    path: str
    bytes: int
    metrics: dict[str, float]
    agreement: float
    samples: int
    samples_per_second: float | None
    original: OriginalFacts
    metric: str | None
    tolerance: float | None
    passed: bool


@dataclass(frozen=True)
class Export:
    """What was written, and how it does on the held-out split beside the `original`.

    The format `docker` changes nothing of the model, and so is not scored again.
    """

    model: str
    format: str
    path: str  # of the model's file, or of the Dockerfile
    bytes: int
    metrics: dict[str, float] = field(default_factory=dict)
    agreement: float = 1.0  # the share of predictions that equal the original's
    samples: int = 0
    samples_per_second: float | None = None
    original: OriginalFacts = field(default_factory=OriginalFacts)  # its metrics, bytes and speed
    metric: str | None = None  # which may fall by `tolerance` at most
    tolerance: float | None = None
    passed: bool = True

    def to_dict(self) -> ExportJson:
        """Return the export as `--json` prints it."""
        return cast(ExportJson, asdict(self))


def export(
    home: Home,
    model: str,
    format: str,
    output: Path | None,
    tolerance: float = TOLERANCE,
    progress: Progress = silent,
) -> Export:
    """Write a registered model in a format, and store it with the version if it is within `tolerance`."""
    if not (math.isfinite(tolerance) and 0 <= tolerance <= 1):
        raise BadInput(
            f"The tolerance is {tolerance}.",
            "Give 0 to 1, so that one point is 0.01.",
            code="export.bad_tolerance",
        )
    exporter = None if format == exporters.DOCKER else exporters.exporter_named(format)
    registered = RegisteredVersion.find(home, model)
    if exporter:  # whose result is stored with the version
        client, version = registered.registry.client, registered.version
        permissions.require_change(client, version.name)
        permissions.require_upload(client, version.run_id or "", registered.reference)
    name = f"{registered.version.name}-{registered.version.version}-{format}"
    output = (starting_folder() / Path(output or name).expanduser()).resolve()
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise BadInput(
            f"{output} exists, and is not an empty folder.",
            "Give another --output.",
            code="export.output_exists",
        )
    with build_folder(output) as scratch:
        if exporter:
            result = _export_and_score(registered, format, exporter, scratch, tolerance, progress)
        else:
            docker.write(Servable.of(registered), scratch)
            result = Export(registered.reference, format, "Dockerfile", _size(registered.predictor))
        write_json(scratch / REPORT, result.to_dict())
        if exporter and result.passed:
            progress("Storing the export", 0, None)
            facts = ExportFacts(
                bytes=result.bytes, metrics=result.metrics, agreement=result.agreement
            )
            exporters.store(registered.registry, registered.version, format, scratch, facts)
            stored = RegisteredVersion.find(home, registered.reference)
            docker.write(Servable.of(stored, format), scratch / "docker")
    return replace(result, path=str(output / result.path))


def _export_and_score(
    registered: RegisteredVersion,
    format: str,
    exporter: str,
    into: Path,
    tolerance: float,
    progress: Progress,
) -> Export:
    """Run an exporter in a subprocess, and score its result beside the original."""
    home, config = registered.registry.home, registered.config()
    if not registered.recipe.is_exportable(config):
        raise BadInput(
            f"{registered.reference} is no model of images or text classifier of a built-in recipe, "
            f"so it cannot be exported as {format}.",
            "`trainway serve` and `--format docker` run it as it is.",
            code="export.unsupported_model",
        )
    if format in exporters.BUILT_IN:
        for module in NEEDS:
            require(module, "onnx", "Exporting")
    advice = (
        "An export is scored on it. Register the same data here, with `trainway data register`."
    )
    dataset = training_data.dataset_of(registered, advice)
    request = {"exporter": exporter, "package": str(registered.predictor), "into": str(into)}
    for role, split in (("train", "train"), ("held_out", dataset.reported_split)):
        request[role] = str(training_data.pack(home, dataset, [split], progress))
    snapshot = snapshots.take_snapshot(home, snapshots.library_files())
    python, env = _interpreter_with_onnx(registered.interpreter), {"PYTHONPATH": str(snapshot)}
    reply: ExportReply = call_subprocess(
        "training.export.main", request, "Exporting and scoring", progress, python, env
    )
    problem = registered.recipe.problem_of_export(config, dataset)
    before, after = reply["original"], reply["export"]
    old, new = (headline(problem.scores(timed["rows"])) for timed in (before, after))
    samples, metric = len(after["rows"]), problem.metrics[0]
    return Export(
        model=registered.reference,
        format=format,
        path=reply["file"],
        bytes=(into / reply["file"]).stat().st_size,
        metrics=new,
        agreement=problem.agreement(before["rows"], after["rows"]),
        samples=samples,
        samples_per_second=samples / after["seconds"],
        original={
            "metrics": old,
            "bytes": _size(registered.predictor),
            "samples_per_second": samples / before["seconds"],
        },
        metric=metric,
        tolerance=tolerance,
        passed=old[metric] - new[metric] <= tolerance + 1e-9,
    )


def _interpreter_with_onnx(python: str) -> str:
    """Choose the model's interpreter if it has the ONNX packages, and else this one.

    The model's own environment was built for training, and seldom has the exporter's packages.
    """
    if python == sys.executable:
        return python
    probe = subprocess.run([python, "-c", f"import {', '.join(NEEDS)}"], capture_output=True)
    return sys.executable if probe.returncode else python


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
