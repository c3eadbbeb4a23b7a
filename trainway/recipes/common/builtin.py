"""The preparation, training and evaluation jobs that the built-in recipes share."""

import importlib.metadata
import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trainway.core.caches import build_cached_folder, is_cached, read_cached, write_cached
from trainway.core.errors import BadInput, TrainwayError, suggest
from trainway.core.files import build_folder, digest_of, read_json_or, write_json
from trainway.core.tables import flat_cells, to_csv
from trainway.data.labels import tags
from trainway.data.sources.download import hub_settings
from trainway.data.store.versions import Version
from trainway.evaluation import drift_reference, metrics
from trainway.evaluation.rows import Row
from trainway.execution.subprocesses import call_subprocess
from trainway.execution.workers import DASK_NEEDS
from trainway.models import packages
from trainway.models.config import read_config
from trainway.recipes.base import Champion, HeldOut
from trainway.recipes.common import data_access
from trainway.recipes.common.job_settings import EvaluationSettings, TrainingSettings
from trainway.recipes.common.unneeded_modules import remove_unneeded_modules
from trainway.recipes.registry import recipe_of
from trainway.runs.jobs import can_fork, new_job, one_process_per_node, submit_and_wait, with_forks
from trainway.runs.run import Run
from trainway.runtime.job import Job
from trainway.runtime.reservations.survey import survey
from trainway.spec.issues import ValidationIssue
from trainway.spec.migrations import spec_for_job
from trainway.spec.model import Spec
from trainway.spec.secrets import for_sharing

LABELS = {"label": "string", "probability": "double"}
NEEDS = ("safetensors", "numpy", "pydantic", *DASK_NEEDS)
SHARES = ("r2", "mean_average_precision", "micro_f1", *metrics.BINARY, *metrics.CLASSIFICATION[:-1])
STRATEGY_SETTINGS = {"train.shard_size": "hsdp", "train.tensor_size": "fsdp-tp"}


def issues(
    spec: Spec, known_metrics: Sequence[str] | None, shares: Sequence[str] = SHARES
) -> Iterator[ValidationIssue]:
    """Find the mistakes in the settings that all built-in recipes share.

    `known_metrics` are those that the gate can read, or None if only the user's code knows.
    `shares` are those that run from 0 to 1.
    """
    if spec.data is None:
        yield ValidationIssue("data.source", None, f"the {spec.recipe} recipe needs data.")
    gate, stopping, scale = spec.gate, spec.train.early_stopping, "runs from 0 to 1, so 90% is 0.9."
    if known_metrics and gate.metric not in known_metrics:
        advice = suggest(gate.metric, known_metrics)
        yield ValidationIssue("gate.metric", gate.metric, f"not a metric of this recipe. {advice}")
    elif gate.metric in shares and (gate.min or 0) > 1:
        yield ValidationIssue("gate.min", gate.min, f"this metric {scale}")
    for metric, bound in gate.require.items():
        if known_metrics and metric not in set(known_metrics) - {"auto"}:
            problem = f"not a metric of this recipe. {suggest(metric, known_metrics)}"
            yield ValidationIssue(f"gate.require.{metric}", bound, problem)
        elif metric in shares and isinstance(bound, float) and bound > 1:
            yield ValidationIssue(f"gate.require.{metric}", bound, f"this metric {scale}")
    if stopping and stopping.metric in shares and (stopping.target or 0) > 1:
        yield ValidationIssue(
            "train.early_stopping.target", stopping.target, f"{stopping.metric} {scale}"
        )
    for key, strategy in STRATEGY_SETTINGS.items():
        if (value := spec.flat()[key]) and spec.train.strategy != strategy:
            yield ValidationIssue(key, value, f"this needs train.strategy={strategy}.")
    if spec.train.optimizer == "muon" and spec.train.strategy != "ddp":
        yield ValidationIssue("train.optimizer", "muon", "this needs train.strategy=ddp.")
    if spec.compute.backend == "mpi" and spec.train.strategy != "ddp":
        yield ValidationIssue(
            "train.strategy", spec.train.strategy, "the backend mpi runs only ddp."
        )


def training_splits(spec: Spec, dataset: Version) -> list[str]:
    """List the splits that the training job may read.

    Raises:
        BadInput: If `train.class_weights` names a class that the data lacks.
    """
    weights = spec.train.class_weights
    if isinstance(weights, dict) and (unknown := sorted(set(weights) - set(dataset.classes))):
        cause = f"train.class_weights names {unknown[0]}, which is not a class."
        raise BadInput(cause, suggest(unknown[0], dataset.classes), code="label.no_such_class")
    # Early stopping and thresholds choose, so they must not see the split that is reported.
    chooses = spec.train.early_stopping or spec.train.threshold
    hidden = dataset.reported_split == "val" and chooses
    unused = not (spec.train.validate or chooses)
    return ["train"] if hidden or unused else ["train", "val"]


def libraries_to_preload(run: Run) -> Sequence[str]:
    """List the libraries that the run's jobs will be forked with, which is none unless they run on CPUs."""
    if not can_fork(run):
        return ()
    on_cpus = run.spec.compute.device == "cpu" or not survey().may_have_devices
    return recipe_of(run.spec).libraries if on_cpus else ()


def call_in_environment(run: Run, module: str, request: Mapping[str, object], label: str) -> Any:
    """Send a request to a program of the run's snapshot, on this machine, and return its reply."""
    env = run.spec.env | {"PYTHONPATH": str(run.library)}
    if run.spec.model.pretrained:
        env |= hub_settings()
    # A cluster's interpreter may need its modules, or not be on this machine at all.
    python = run.python if run.target.is_this_machine else sys.executable
    # With other variables than the run's jobs have, it would take their preloader's place.
    is_alike = not (run.target.profile.env or run.spec.model.pretrained)
    libraries = libraries_to_preload(run) if is_alike else ()
    return call_subprocess(
        module, request, label, run.progress, python, env, run.protocol, libraries
    )


def _cache_name(run: Run, *key: object) -> str:
    made_with = run.read().model_dump(include={"library", "environment"})
    return f"cache/prepared-{digest_of([*key, made_with])[:32]}"


def prepare_folder(
    run: Run, module: str, request: Mapping[str, object], label: str, also: object = None
) -> Path:
    """Have a program of the run's snapshot fill a cached folder, once for each request and `also`."""
    folder = run.home / _cache_name(run, module, request, also)
    if not is_cached(folder):
        with build_cached_folder(folder) as scratch:
            call_in_environment(run, module, {**request, "into": str(scratch)}, label)
    return folder


def call_once(run: Run, module: str, request: Mapping[str, object], label: str) -> Any:
    """Call a program of the run's snapshot once for each request, and return its cached reply."""
    file = run.home / f"{_cache_name(run, module, request)}.json"
    if not (known := read_cached(file)):
        write_cached(file, known := {"reply": call_in_environment(run, module, request, label)})
    return known["reply"]


def prepare_folder_on_target(
    run: Run, module: str, request: Mapping[str, object], label: str
) -> Path:
    """Have a program fill a cached folder on the login node, for data that is only on the target.

    The request's `Path`s are put there first.
    """
    storage = run.target.storage
    there = {key: storage.put(v) if isinstance(v, Path) else v for key, v in request.items()}
    name = _cache_name(run, module, there)
    if not storage.sizes(storage.path(name)):
        data_access.call_on_login_node(run, module, there | {"publish": storage.path(name)}, label)
    return run.home / name


def training_job(run: Run, module: str) -> Job:
    """Build a job that runs the module, with the spec and the prepared folders as its settings."""
    record = run.read()
    assert record.batch
    spec = record.spec | {"train": record.spec["train"] | record.batch.model_dump()}
    inputs = {name: run.target.storage.put(run.home / path) for name, path in record.inputs.items()}
    program = run.protocol.command(run.python, module)
    settings: TrainingSettings = {
        "spec": spec_for_job(for_sharing(spec), run.protocol.version),
        "inputs": inputs,
    }
    job = new_job(run, "train", program, settings=settings, data=inputs.get("train"))
    return with_forks(run, job, recipe_of(run.spec).libraries)


def trained_package(run: Run) -> str:
    """Return where the run's model lies on the target, whether it trained that or was given it."""
    if registered := run.read().inputs.get("model"):
        return run.target.storage.put(run.home / registered)
    return f"{run.job_folder('train')}/output/model"


def comparable_champion(
    champion: Champion | None, classes: list[str], multi_label: bool = False
) -> dict[str, Path]:
    """Return the champion's package by its role, unless it solves another kind of problem."""
    if not champion or bool(champion.classes) != bool(classes):
        return {}
    task = read_json_or(champion.package / "model.json", {"task": None}).get("task")
    return {"champion": champion.package} if (task == tags.TASK) == multi_label else {}


def score(
    run: Run,
    held_out: HeldOut,
    data: Path,
    ids: list[str] | None,
    others: dict[str, Path],
    report: Path,
    probabilities: bool = False,
) -> dict[str, list[Row]]:
    """Run the evaluation job, and write the run's own rows to the report's `predictions.csv`.

    Returns:
        A row for each of `ids`, in order, by role: the `challenger`, and the `others`. Without
        `ids`, a model cuts the data into numbered samples itself, and says how many.
    """
    record, storage = run.read(), run.target.storage
    if record.uses:
        _warn_of_unknown_classes(run, run.home / record.inputs["model"])
    models = {"challenger": trained_package(run)}
    models |= {role: storage.put(package) for role, package in others.items()}
    settings: EvaluationSettings = {
        "recipe": run.spec.recipe,
        "models": models,
        "data": storage.put(data),
    }
    if held_out.is_reported and not record.uses:
        settings["observe"] = True
    job = new_job(
        run,
        f"evaluate-{digest_of([settings, len(record.attempts)])[:8]}",
        run.protocol.command(run.python, "training.programs.evaluate"),
        settings=settings | ({"probabilities": True} if probabilities else {}),
    )
    job, ranks = with_forks(run, job, recipe_of(run.spec).libraries), job.topology.ranks
    if job.topology.device == "cpu":
        job = one_process_per_node(job)

    def meanwhile(*_: object) -> None:
        """Import what the next steps need, while the job spends seconds importing on another core."""
        run.progress("Evaluating")
        importlib.import_module("trainway.evaluation.figures")
        if not record.uses:
            packages.warm_up_mlflow()

    if gpus := submit_and_wait(run, job, meanwhile).reserved_gpus:
        ranks = gpus * job.topology.nodes
    for name in storage.sizes(f"{job.folder}/output", r"explanation\.json$"):
        storage.fetch(f"{job.folder}/output/{name}", report / name)
    _keep_drift_reference(run, job)
    scored = {}
    for role in models:
        parts = (f"{job.folder}/output/{role}-{rank}.jsonl" for rank in range(ranks))
        rows = [json.loads(line) for part in parts for line in storage.read(part).splitlines()]
        expected: Sequence[object] = ids or range(max((row["of"] for row in rows), default=1))
        if Counter(row["id"] for row in rows) != Counter(expected):
            raise TrainwayError(
                f"Evaluation returned {len(rows)} results, not one for each of {len(expected)} samples.",
                code="evaluation.incomplete_results",
            )
        by_id = {row["id"]: row for row in rows}
        scored[role] = [by_id[sample] for sample in expected]
    table = to_csv([flat_cells(row) for row in scored["challenger"]])
    (report / "predictions.csv").write_text(table, "utf-8", newline="")
    return scored


def _keep_drift_reference(run: Run, job: Job) -> None:
    """Summarise the job's observations as the drift reference, which registration stores.

    Not every recipe, or snapshot, observes its samples.
    """
    storage, output = run.target.storage, f"{job.folder}/output"
    names = sorted(storage.sizes(output, r"observed-\d+\.jsonl$"))
    lines = (line for name in names for line in storage.read(f"{output}/{name}").splitlines())
    if observations := list(map(json.loads, lines)):
        write_json(run.folder / drift_reference.FILE, drift_reference.summarise(observations))


def _warn_of_unknown_classes(run: Run, package: Path) -> None:
    known = {name.casefold() for name in read_config(package)["classes"]}
    unknown = [name for name in data_access.dataset_of(run).classes if name.casefold() not in known]
    if known and unknown:  # A script's model may not name its classes.
        run.log.warning(
            f"The model does not know {', '.join(unknown[:10])}, so those samples count as wrong."
        )


def outputs_of(dataset: Version) -> dict[str, str]:
    """Return the columns that a classifier of this data gives in MLflow."""
    return (
        {"labels": "any", "probabilities": "any"}
        if dataset.report.get("task") == tags.TASK
        else LABELS
    )


def fetch_package(run: Run, beside: Path) -> Path:
    """Fetch the trained package from the target, without the user's modules that it does not need."""
    package = beside.parent / "fetched" / "model"
    with build_folder(package) as scratch:
        run.target.storage.fetch(trained_package(run), scratch)
    remove_unneeded_modules(run, package / "code", package)
    return package
