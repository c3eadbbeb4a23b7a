"""A script whose `{output}` becomes a dataset version, and not a model."""

from collections.abc import Iterator
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.data.sources.listing import is_ignored_file
from trainway.recipes.script.results import METRICS
from trainway.runs.run import Run
from trainway.spec.issues import ValidationIssue
from trainway.spec.model import Script, Spec

OF_A_MODEL = ("evaluate", "model", "load", "classes", "normalize")


def issues(spec: Spec, script: Script) -> Iterator[ValidationIssue]:
    """Find the settings that do not go with `script.dataset`."""
    if not script.dataset:
        return
    of_a_model = {f"script.{name}": getattr(script, name) for name in OF_A_MODEL}
    of_a_model |= {"gate.require": spec.gate.require, "gate.approval": spec.gate.approval}
    of_a_model["retrain.on_drift"] = spec.retrain.on_drift
    given = {key: value for key, value in of_a_model.items() if value}
    if spec.gate.min is not None:
        given["gate.min"] = spec.gate.min
    for key, value in given.items():
        yield ValidationIssue(key, value, "with script.dataset, the run makes no model.")
    source = str(spec.data.source) if spec.data else ""
    if (
        spec.data
        and source.partition(":")[0] != script.dataset
        and _input_name(spec) == script.dataset
    ):
        problem = "this is also the name of the run's input. Set data.name to another."
        yield ValidationIssue("script.dataset", script.dataset, problem)
    if source == f"{script.dataset}:latest":
        problem = "each run would read the output of the one before. Choose another name."
        yield ValidationIssue("script.dataset", script.dataset, problem)


def _input_name(spec: Spec) -> str:
    return (spec.data and spec.data.name) or spec.name


def fetch_output(run: Run, into: Path) -> None:
    """Copy the script's `{output}` from the target, without its `metrics.json`.

    Raises:
        BadInput: If that leaves nothing.
    """
    storage, output = run.target.storage, f"{run.job_folder('train')}/output"
    names = (name for name in storage.sizes(output) if name != METRICS)
    if all(any(map(is_ignored_file, name.split("/"))) for name in names):
        raise BadInput(
            "The script left no files for script.dataset.",
            "Have it write them into {output}.",
            code="script.no_dataset",
        )
    storage.fetch(output, into)
    (into / METRICS).unlink(missing_ok=True)
