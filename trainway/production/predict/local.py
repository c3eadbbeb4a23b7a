"""Predicting with a registered model on this machine, without a run."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from trainway.core.errors import BadInput
from trainway.core.home import Home, starting_folder
from trainway.core.progress import Progress, silent
from trainway.environments import snapshots
from trainway.execution.subprocesses import call_subprocess
from trainway.production.model_runs import RegisteredVersion
from trainway.production.predict import outputs, parts, unknown
from trainway.production.predict.request import PredictRequest
from trainway.recipes.common.output_formats import Predicted
from trainway.runs.results import Predictions
from trainway.targets.free_gpus import take_free_gpus
from trainway.targets.kinds import load_profile
from trainway.targets.local import this_machine
from trainway.targets.worker_plans import plan_for

if TYPE_CHECKING:
    import pandas


@contextmanager
def predict_locally(
    home: Home, asked: PredictRequest, export: str | None = None, progress: Progress = silent
) -> Iterator[tuple[outputs.Rows, Predictions]]:
    """Predict in a subprocess, and yield a function that reads the rows, with their summary.

    The rows last until the block ends.
    """
    inputs, output = asked.inputs, Path(asked.output) if asked.output else None
    registered = RegisteredVersion.find(home, asked.model)
    config, spec = registered.config(), registered.spec_for(None, asked.overrides)
    assert spec.data
    asked = outputs.settle_request(asked, config)
    if export and asked.options.embeddings:
        raise BadInput(
            "An export gives no embeddings.",
            "Leave out --format.",
            code="predict.unsupported_option",
        )
    package = registered.predictor_for(export)
    snapshot = str(snapshots.take_snapshot(home, snapshots.library_files()))
    python, env = registered.interpreter_for(export), {"PYTHONPATH": snapshot}
    machine = this_machine("cpu" if export else spec.compute.device, python, home).require_usable()
    libraries = registered.recipe.libraries if machine.device == "cpu" and not export else ()
    (home / "scratch").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="predict-", dir=home / "scratch") as name:
        scratch = Path(name)
        reader = parts.reader_for(config)(
            home, config, spec.data, starting_folder(), scratch, progress
        )
        reader.by_column = reader.reads_columns
        count = parts.write(reader, inputs, scratch / "inputs")
        outputs.require_suitable_inputs(scratch / "inputs", asked.output_format, config)
        names, results = sorted(map(str, (scratch / "inputs").iterdir())), scratch / "results"
        profile = load_profile("local", home)
        with take_free_gpus(profile, machine, spec.name, python) as (node, seen):
            plan = plan_for(home, spec.data.dask, spec.data.workers or node.devices or None)
            request = {
                "package": str(package),
                "parts": names,
                "into": str(results),
                "options": parts.stored_options(config, asked.options),
                "plan": asdict(replace(plan, library=snapshot)),
                "device": node.device,
                "devices": node.devices,
            }
            doing = "Predicting"
            if node.device != machine.device:
                doing += " on the CPU, since no GPU is free"

            def counted(label: str, done: int, total: int | None) -> None:
                progress(label, len(list(results.glob("[0-9]*"))) * count // len(names), count)

            program = "training.programs.predict"
            call_subprocess(
                program, request, doing, counted, python, env | seen, libraries=libraries
            )
        unknown.settle_parts(results, config)
        rows = partial(parts.rows_in, results)
        predicted = Predicted(config, inputs, partial(parts.items_in, scratch / "inputs"), rows)
        yield rows, outputs.deliver(predicted, count, output, asked.output_format)


def save_frame(home: Home, model: str, frame: pandas.DataFrame, folder: Path) -> str:
    """Write a DataFrame into `folder` as a table that the model reads, and return the file's path."""
    reader = parts.reader_for(RegisteredVersion.find(home, model).config())
    table = reader.with_full_paths(frame.rename(columns=str), starting_folder())
    file = folder / "frame.parquet"
    try:
        table.to_parquet(file, index=False)
    except (TypeError, ValueError, NotImplementedError) as error:  # the bases of Arrow's errors
        raise BadInput(
            f"The DataFrame cannot be read as a table: {'; '.join(map(str, error.args))}.",
            "Give each column a name of its own, and values of one plain type.",
            code="predict.bad_dataframe",
        ) from error
    return str(file)
