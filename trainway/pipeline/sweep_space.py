"""A sweep's search space, and the spec of a point in it."""

from __future__ import annotations

import json
import math
import typing
from collections.abc import Iterator
from typing import Any

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.recipes.registry import built_in_recipes, recipe_of
from trainway.spec.fields import overlap
from trainway.spec.issues import InvalidSpec, ValidationIssue, settings_of
from trainway.spec.load import Check, revise
from trainway.spec.migrations import Tree
from trainway.spec.model import Compute, Spec
from trainway.spec.studies import MAX_TRIALS, Range, Sweep
from trainway.targets.worker_plans import plan_for

USUAL_TRIALS = 20
# What cannot differ between trials, with the reason. A key also covers those below it.
SHARED = {
    "the sweep is filed under it": ("name", "experiment", "model_name", "webhook"),
    "it is not a setting of training": ("sweep", "scale", "gate", "retrain"),
    "all trials share it": ("recipe", "compute.target"),
    "the scores would not compare": (
        "train.early_stopping.metric",
        "train.early_stopping.fraction",
        "train.folds",
        *(
            f"data.{key}"
            for key in ("source", "name", "label", "task", "splits", "val_fraction", "group")
        ),
    ),
}


def overrides_for(params: Tree) -> list[str]:
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in params.items()]


def trial_spec(spec: Spec, params: Tree, check: Check | None = None) -> Spec:
    """Build the spec of the trial with these values."""
    stored = spec.model_dump(mode="json", exclude={"sweep", "scale"})
    overrides = [*recipe_of(spec).objective.trial_overrides(spec), *overrides_for(params)]
    return revise(stored, overrides, "The trial", check)


def is_whole(key: str, values: Range) -> bool:
    """Tell whether a range holds integers: by the setting's type, or else by how it was written."""

    def takes_fractions(kind: Any) -> bool:
        return kind is float or any(map(takes_fractions, typing.get_args(kind)))

    field = dict(settings_of(Spec)).get(key)
    written = all(type(number) is int for number in (values.min, values.max, values.step or 1))
    return written and not (field and takes_fractions(field.annotation))


def grid_of(key: str, values: Range | list[Any]) -> list[Any] | None:
    """List a setting's values, or return None for a range of fractions without a step.

    A long range is cut just past the limit.
    """
    if not isinstance(values, Range):
        return list({json.dumps(value): value for value in values}.values())
    if not (step := values.step or is_whole(key, values)):
        return None
    count = min(MAX_TRIALS + 1, math.floor((values.max - values.min) / step + 1e-9) + 1)
    return [_tidy(values.min + number * step) for number in range(count)]


def _tidy(number: float) -> float:
    return number if isinstance(number, int) else float(f"{number:.12g}")


def size_of(sweep: Sweep) -> float:
    """Count the different points of the search space, which may be infinite."""
    grids = (grid_of(key, values) for key, values in sweep.space.items())
    return math.prod(len(grid) if grid else math.inf for grid in grids)


def trial_count(sweep: Sweep) -> int:
    usual = MAX_TRIALS if sweep.search == "grid" else USUAL_TRIALS
    return int(min(sweep.trials or usual, size_of(sweep)))


def corners(values: Range | list[Any]) -> list[Any]:
    """Return both ends of a range, or all values of a list."""
    return [values.min, values.max] if isinstance(values, Range) else values


def issues(spec: Spec, home: Home, check: Check | None) -> Iterator[ValidationIssue]:
    """Yield the mistakes in the spec's `sweep`.

    Each listed value and both ends of each range are tried in the spec.
    """
    recipe = recipe_of(spec)
    if not (spec.sweep and spec.sweep.space):
        example = f"{{{recipe.example_setting}: {{min: 1e-4, max: 0.1, log: true}}}}"
        yield ValidationIssue("sweep.space", None, f"a sweep needs one, like {example}.")
        return
    sweep = spec.sweep
    of_metric = list(recipe.objective.validate(spec, "sweep"))
    yield from of_metric
    for key, values in sweep.space.items():
        where, shown = (
            f"sweep.space.{key}",
            values.model_dump(exclude_defaults=True) if isinstance(values, Range) else values,
        )
        if reason := _reason_to_share(key):
            yield ValidationIssue(where, shown, f"this cannot vary, since {reason}.")
        elif sweep.search == "grid" and not _is_listable(key, values):
            problem = f"a grid needs a list, or a range of up to {MAX_TRIALS:,} even steps."
            yield ValidationIssue(where, shown, problem)
        elif no_effect := recipe.sweep_problem(spec, key):
            yield ValidationIssue(where, shown, no_effect)
        elif not of_metric:
            yield from _value_issues(spec, key, corners(values), check)
    if sweep.search == "grid" and not sweep.trials and MAX_TRIALS < size_of(sweep) < math.inf:
        problem = (
            f"the grid has over {MAX_TRIALS:,} points. Make it smaller, or set how many to try."
        )
        yield ValidationIssue("sweep.trials", None, problem)
    if sweep.dask not in ("auto", "off"):
        yield from _dask_issues(spec, home, sweep.dask)


def _is_listable(key: str, values: Range | list[Any]) -> bool:
    is_even = not (isinstance(values, Range) and values.log)
    return is_even and 0 < len(grid_of(key, values) or ()) <= MAX_TRIALS


def _reason_to_share(key: str) -> str | None:
    for reason, keys in SHARED.items():
        if any(overlap(key, one) for one in keys):
            return reason
    return None


def _value_issues(
    spec: Spec, key: str, values: list[Any], check: Check | None
) -> Iterator[ValidationIssue]:
    reported = set()
    for value in values:
        try:
            trial_spec(spec, {key: value}, check)
        except InvalidSpec as found:
            for issue in found.issues:
                problem = issue.problem if key.startswith(issue.key) else str(issue)
                if problem not in reported:
                    reported.add(problem)
                    yield ValidationIssue(f"sweep.space.{key}", value, problem)


def _dask_issues(spec: Spec, home: Home, dask: str) -> Iterator[ValidationIssue]:
    is_here = spec.compute.target == Compute().target and not spec.environment.is_custom
    if not (recipe_of(spec).dask_trial_module and is_here):
        able = " or ".join(
            name for name, recipe in built_in_recipes().items() if recipe.dask_trial_module
        )
        problem = f"this needs the recipe {able}, the target local, and this interpreter."
        yield ValidationIssue("sweep.dask", dask, problem)
        return
    if dask == "process":
        yield ValidationIssue("sweep.dask", dask, "trials need workers. Write off for a job each.")
    try:
        plan_for(home, dask, None)
    except BadInput as error:
        yield ValidationIssue("sweep.dask", dask, str(error).replace("process,", "off,"))
