"""The sizes that a scaling study tries, and the spec of the trial at each."""

from __future__ import annotations

from collections.abc import Iterator

from trainway.pipeline import sweep_space
from trainway.recipes.registry import recipe_of
from trainway.spec.issues import InvalidSpec, ValidationIssue
from trainway.spec.load import Check
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec


def unit_of(spec: Spec) -> str:
    return "nodes" if spec.scale and spec.scale.nodes else "ranks"


def params_of(spec: Spec) -> list[Tree]:
    """List the settings of each size's trial."""
    assert spec.scale
    nodes = [{"compute.nodes": count} for count in spec.scale.nodes]
    return nodes or [{"compute.processes_per_node": count} for count in spec.scale.ranks]


def trial_spec(spec: Spec, params: Tree, check: Check | None = None) -> Spec:
    """Build the spec of the short trial at one size."""
    settings = {"compute.nodes": 1, **recipe_of(spec).objective.scaling_settings(spec), **params}
    return sweep_space.trial_spec(spec, settings, check)


def issues(spec: Spec, check: Check) -> Iterator[ValidationIssue]:
    """Yield the mistakes in the spec's `scale`, and in the trial at each size."""
    scale = spec.scale
    if not scale or bool(scale.ranks) == bool(scale.nodes) or len(params_of(spec)) < 2:
        problem = "give two sizes or more, either as --ranks 1,2,4 or as --nodes 1,2,4."
        yield ValidationIssue("scale", scale.ranks + scale.nodes if scale else None, problem)
        return
    if scale.steps and not recipe_of(spec).has_training_loop:
        yield ValidationIssue(
            "scale.steps", scale.steps, f"a {spec.recipe} trial always runs to its end."
        )
    if of_metric := list(recipe_of(spec).objective.validate(spec, "scale")):
        yield from of_metric
        return
    reported = set()
    for size, params in zip(scale.ranks or scale.nodes, params_of(spec), strict=True):
        try:
            trial_spec(spec, params, check)
        except InvalidSpec as found:
            for issue in (one for one in found.issues if one.key not in reported):
                reported.add(issue.key)
                if issue.key in params:
                    yield ValidationIssue(f"scale.{unit_of(spec)}", size, issue.problem)
                elif issue.key == "train.early_stopping.target":
                    yield ValidationIssue("scale.goal", scale.goal, issue.problem)
                else:
                    yield issue
