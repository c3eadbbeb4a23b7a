"""The user's functions within a recipe, on the driver's side: checks, a trial call, and metrics."""

import math
from collections.abc import Iterator
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

from trainway.core.home import Home
from trainway.environments.imports import imported_packages
from trainway.evaluation import metrics
from trainway.evaluation.metric_names import lower_is_better
from trainway.evaluation.problems import MultiLabel, Problem
from trainway.evaluation.rows import Row, Scores
from trainway.models.config import ModelConfig, read_config
from trainway.recipes.base import HeldOut
from trainway.recipes.common import builtin, data_access
from trainway.recipes.common.replies import MetricsReply, MetricsSource, PairedArguments
from trainway.runs.run import Run
from trainway.spec.issues import ValidationIssue
from trainway.spec.load import holds_module
from trainway.spec.model import Spec

KEYS = ("loss", "transform", "metrics", "callbacks")
RESERVED = {
    "split",
    "samples",
    "tokens",
    "positive",
    "baseline",
    "per_class",
    "count",
    "lr",
    "left_out",
}


def issues(spec: Spec) -> Iterator[ValidationIssue]:
    """Find the mistakes in the settings that name the user's functions."""
    code = Path(spec.model.code) if spec.model.code else None
    for key, path in spec.import_paths.items():
        module = path.partition(":")[0].partition(".")[0]
        is_there = (
            (code and holds_module(code, path)) or spec.environment.is_custom or find_spec(module)
        )
        if key != "model.name" and not is_there:
            yield ValidationIssue(
                key, path, f"no module {module} lies beside the spec. Set model.code."
            )
    taken = {
        *RESERVED,
        *metrics.CLASSIFICATION,
        *metrics.BINARY,
        *metrics.REGRESSION,
        *MultiLabel.metrics,
    }
    for name in sorted(taken & set(spec.train.metrics)):
        problem = f"Trainway reports a value of that name. Call yours my_{name}, for example."
        yield ValidationIssue(f"train.metrics.{name}", spec.train.metrics[name], problem)
    if spec.train.loss and spec.train.label_smoothing:
        problem = "train.loss replaces the loss that this is part of. Smooth the labels there."
        yield ValidationIssue("train.label_smoothing", spec.train.label_smoothing, problem)
    if (goal := spec.train.threshold) and goal.precision and goal.recall:
        yield ValidationIssue(
            "train.threshold.recall", goal.recall, "set this or precision, not both."
        )


def requirements(spec: Spec, home: Home) -> list[str]:
    """List the packages that the plugins import or lie in, for a default environment elsewhere."""
    paths = [path for key, path in spec.import_paths.items() if key != "model.name"]
    if not paths or spec.environment.is_custom:
        return []
    code = Path(spec.model.code) if spec.model.code else None
    outside = [path for path in paths if not (code and holds_module(code, path))]
    providers = packages_distributions() if outside else {}
    installed = (providers.get(path.partition(":")[0].partition(".")[0], []) for path in outside)
    imported = imported_packages(code, home) if code else []
    return sorted({*imported, *(name for names in installed for name in names)})


def try_out(run: Run, problem: Problem, code: Path | None) -> None:
    """Call the user's functions on made-up data, once for each version of the code and settings."""
    train = run.spec.train
    if any(getattr(train, key) for key in KEYS):
        request = {
            "settings": train.model_dump(
                mode="json", include={*KEYS, "image_size", "progressive_sizes"}
            ),
            "classes": len(problem.classes),
            "multi_label": isinstance(problem, MultiLabel),
            "code": code and str(code),
        }
        builtin.call_once(run, "training.programs.try_plugins", request, "Trying your functions")


def model_code(run: Run) -> tuple[ModelConfig, Path | None]:
    """Return the `model.json` entries that name the user's code, and its folder.

    They are the run's own, or those of the registered model that it scores.
    """
    inputs, spec = run.read().inputs, run.spec
    if "model" in inputs:
        package = run.home / inputs["model"]
        return read_config(package), package / "code"
    named: ModelConfig = {
        "recipe": spec.recipe,
        "args": spec.model.args,
        "metrics": spec.train.metrics,
    }
    return named, run.home / inputs["code"] if "code" in inputs else None


def compute_custom_metrics(
    run: Run,
    held_out: HeldOut,
    scored: dict[str, list[Row]],
    source: MetricsSource,
    code: Path | None,
) -> dict[str, Scores]:
    """Compute the user's metrics by role. The challenger's has any `paired_test` by one of them."""
    gate = run.spec.gate
    test: PairedArguments | None = None
    if gate.confidence:
        lower, groups = (
            lower_is_better(gate.metric, run.spec.direction_of(gate.metric)),
            data_access.groups_in(run, held_out),
        )
        test = {
            "metric": gate.metric,
            "lower_is_better": lower,
            "confidence": gate.confidence,
            "groups": groups,
        }
    request = {"rows": scored, "source": source, "code": code and str(code), "test": test}
    found: MetricsReply = builtin.call_in_environment(
        run, "training.programs.custom_metrics", request, "Computing your metrics"
    )
    if found["trouble"]:
        run.log.info(f"Your metrics could not compare the models. {found['trouble']}")
    scores: dict[str, Scores] = {
        role: {name: value if math.isfinite(value) else None for name, value in by_metric.items()}
        for role, by_metric in found["scores"].items()
    }
    if found["paired_test"]:
        scores["challenger"]["paired_test"] = found["paired_test"]
    return scores
