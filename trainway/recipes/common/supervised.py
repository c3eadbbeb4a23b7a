"""Checking and scoring a run by its kind of problem, whatever its inputs are."""

from collections.abc import Iterator
from pathlib import Path

from trainway.core.errors import BadInput, suggest
from trainway.data.labels import tags
from trainway.data.store.versions import Version
from trainway.evaluation import metrics
from trainway.evaluation.problems import (
    Binary,
    MultiClass,
    MultiLabel,
    Problem,
    Regression,
    Supervised,
    problem_of,
)
from trainway.evaluation.rows import Row, Scores
from trainway.models.config import ModelConfig
from trainway.recipes.base import Champion, HeldOut
from trainway.recipes.common import builtin, data_access, plugins
from trainway.recipes.common.replies import MetricsSource
from trainway.runs.run import Run
from trainway.spec.fields import ON
from trainway.spec.issues import ValidationIssue
from trainway.spec.load import get
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec

CLASSIFIER_SETTINGS = (
    *("model.freeze_backbone", "train.class_weights", "train.label_smoothing"),
    *("train.loss", "train.metrics", "train.threshold"),
)


def classifier_defaults(tree: Tree) -> Tree:
    """Return the defaults that image and text classifiers share."""
    is_multi_label = str(get(tree, "data.multi_label")).lower() in ON
    return {"gate.metric": MultiLabel.metrics[0]} if is_multi_label else {}


def validated_metrics(spec: Spec) -> list[str]:
    """List the metrics that the loop scores after each epoch of a classifier."""
    of_labels = MultiLabel.metrics[:3] if spec.data and spec.data.multi_label else ()
    return ["accuracy", "loss", *of_labels, *spec.train.metrics]


def classifier_issues(spec: Spec) -> Iterator[ValidationIssue]:
    """Find the mistakes in the spec of a classifier that trains in the loop."""
    is_multi_label = bool(spec.data and spec.data.multi_label)
    known = MultiLabel.metrics if is_multi_label else (*metrics.CLASSIFICATION, *metrics.BINARY)
    yield from builtin.issues(spec, [*known, *spec.train.metrics])
    yield from plugins.issues(spec)
    for key in ("class_weights", "label_smoothing"):
        if is_multi_label and (value := getattr(spec.train, key)):
            problem = (
                "this is for one class of several. With data.multi_label, put it in train.loss."
            )
            yield ValidationIssue(f"train.{key}", value, problem)


def problem_for(run: Run, dataset: Version) -> Supervised:
    """Return the problem that a run solves on this dataset."""
    goal = run.spec.train.threshold
    positive = goal.positive if goal else None
    if run.read().uses:  # A registered model's threshold says which class it finds.
        positive = next(iter(plugins.model_code(run)[0].get("thresholds", ())), None)
    sizes = {name: by.get("train") or sum(by.values()) for name, by in dataset.counts.items()}
    return problem_of(sizes, dataset.report.get("task") == tags.TASK, positive)


def evaluated_problem(run: Run) -> Supervised:
    """Return the problem that a run was scored on, by its record alone."""
    classes = tuple((run.read().metrics or {}).get("per_class") or ())
    if run.spec.data and run.spec.data.multi_label:
        return MultiLabel(classes)
    return MultiClass(classes) if classes else Regression()


def prepare(run: Run, dataset: Version, code: Path | None) -> None:
    """Refuse the settings that do not suit this data, and try the user's functions."""
    spec, problem = run.spec, problem_for(run, dataset)
    assert spec.data
    if isinstance(problem, MultiLabel) != spec.data.multi_label:
        verb = "unset" if spec.data.multi_label else "set"
        raise BadInput(
            f"{dataset.name}:{dataset.version} is for {problem.name}: {verb} data.multi_label.",
            code="label.multi_label_mismatch",
        )
    known = [*problem.metrics, *spec.train.metrics]
    asked = dict.fromkeys(spec.gate.require, "gate.require") | {spec.gate.metric: "gate.metric"}
    for metric, key in asked.items():
        if metric not in ("auto", *known):
            cause = f"This is {problem.name}, which has no {metric} for {key}."
            raise BadInput(cause, suggest(metric, known), code="evaluation.unknown_metric")
    if goal := spec.train.threshold:
        if not isinstance(problem, Binary | MultiLabel):
            has = f"{len(problem.classes)} classes" if problem.classes else "no classes"
            raise BadInput(
                f"train.threshold needs two classes or data.multi_label, and this has {has}.",
                code="recipe.threshold_not_applicable",
            )
        if (
            goal.positive
            and getattr(problem, "positive", "").casefold() != goal.positive.casefold()
        ):
            cause = f"train.threshold.positive is {goal.positive}, which is not one of two classes."
            raise BadInput(
                cause, suggest(goal.positive, problem.classes), code="label.no_such_class"
            )
    plugins.try_out(run, problem, code)


def evaluate(
    run: Run,
    held_out: HeldOut,
    data: Path,
    champion: Champion | None,
    report: Path,
    others: dict[str, Path] | None = None,
) -> tuple[dict[str, Scores], Supervised]:
    """Score the samples that are packed in `data`, and return the scores by role, and the problem.

    The roles are the `challenger`, any `champion`, and the packaged models in `others`.
    """
    dataset = data_access.dataset_of(run)
    problem, split = problem_for(run, dataset), held_out.split
    config, code = plugins.model_code(run)
    is_multi_label, custom_metrics = isinstance(problem, MultiLabel), config.get("metrics")
    if run.read().uses and is_multi_label != (config.get("task") == tags.TASK):
        raise BadInput(
            "Only one of the model and the data is multi-label.",
            "Check data.multi_label.",
            code="label.multi_label_mismatch",
        )
    models = (others or {}) | builtin.comparable_champion(champion, dataset.classes, is_multi_label)
    ids = data_access.ids_in(run, held_out)
    scored = builtin.score(
        run, held_out, data, ids, models, report, bool(is_multi_label or custom_metrics)
    )
    problem.draw(scored["challenger"], report)
    scores = {role: _scores(problem, split, rows) for role, rows in scored.items()}
    if custom_metrics:
        source: MetricsSource = {
            "metrics": custom_metrics,
            "classes": _classes_of(config, dataset, held_out.dataset),
            "multi_label": is_multi_label,
        }
        for role, found in plugins.compute_custom_metrics(
            run, held_out, scored, source, code
        ).items():
            scores[role] |= found
    return scores, problem


def _classes_of(config: ModelConfig, *datasets: Version) -> list[str]:
    """List the classes in the order that the user's functions know from training."""
    names = (name for dataset in datasets for name in dataset.classes)
    return list(dict.fromkeys([*config.get("classes", ()), *names]))


def _scores(problem: Problem, split: str, rows: list[Row]) -> Scores:
    about = {"split": split, "samples": len(rows)}
    return about | problem.scores(rows) | {"per_sample": problem.annotated(rows)}
