"""Checking a spec against this machine and its target, before anything is spent."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.data.sources.fetcher import problem_with
from trainway.data.store.versions import Store
from trainway.environments.secret_files import secret_in
from trainway.models.published_code import needed_files, optional_configs
from trainway.pipeline import scale_sizes, sweep_space
from trainway.pipeline.gate.checks import gate_issues
from trainway.pipeline.references import reference_issues
from trainway.pipeline.stages.compute import default_python, resolve_topology
from trainway.pipeline.stages.environment import definition_for
from trainway.recipes.registry import built_in_recipes, recipe_defaults, recipe_of
from trainway.recipes.settings import recipe_issues
from trainway.spec.fields import AZURE_ASSET, DATASET_VERSION, ON_TARGET
from trainway.spec.issues import ValidationIssue, missing_path_problem
from trainway.spec.load import PATH_KEYS, Check, read_spec
from trainway.spec.model import Spec
from trainway.spec.references import is_model
from trainway.targets import launcher_settings
from trainway.targets.base import Target
from trainway.targets.kinds import load_profile, open_target
from trainway.targets.worker_plans import plan_for


def load_spec(
    name: str, overrides: Sequence[str] = (), target: str | None = None, check: Check | None = None
) -> Spec:
    """Read a spec file or a preset with its recipe's defaults, the overrides and any further `check`."""
    return read_spec(name, overrides, target, recipe_defaults, check)


def flow_issues(flow: str, home: Home, spec: Spec) -> Iterator[ValidationIssue]:
    """Yield all that keeps this flow from running the spec."""
    if flow in ("sweep", "scale") and (name := recipe_of(spec).output_dataset(spec)):
        problem = (
            f"`trainway {flow}` compares models, and this run makes none. Use `trainway train`."
        )
        yield ValidationIssue("script.dataset", name, problem)
        return
    if flow == "scale":
        yield from scale_sizes.issues(spec, partial(machine_issues, home))
        return
    found = list(machine_issues(home, spec))
    yield from found
    if flow == "sweep":

        def of_trial(trial: Spec) -> list[ValidationIssue]:
            return [
                *path_issues(trial),
                *reference_issues(home, trial),
                *recipe_issues(trial, home),
            ]

        yield from sweep_space.issues(spec, home, None if found else of_trial)


def machine_issues(home: Home, spec: Spec) -> Iterator[ValidationIssue]:
    """Yield the spec's mistakes that show only beside this home, its files and the target."""
    yield from path_issues(spec)
    yield from reference_issues(home, spec)
    yield from source_issues(home, spec)
    yield from target_issues(home, spec)
    yield from _needed_secret_issues(home, spec)
    yield from (found := list(recipe_issues(spec, home)))
    refused = {issue.key for issue in found}
    yield from (issue for issue in gate_issues(home, spec) if issue.key not in refused)
    if spec.retrain.from_champion and not recipe_of(spec).warm_start(Path()):
        able = " or ".join(
            name for name, recipe in built_in_recipes().items() if recipe.warm_start(Path())
        )
        yield ValidationIssue("retrain.from_champion", True, f"this needs the recipe {able}.")


def _needed_secret_issues(home: Home, spec: Spec) -> Iterator[ValidationIssue]:
    """Refuse code that could not run without a file that its copy leaves out."""
    key = recipe_of(spec).code_setting
    folder = spec.flat().get(key)
    with suppress(BadInput, OSError):  # Other checks tell of those.
        files = recipe_of(spec).code_files(spec, home) if folder else None
        if folder and files is not None and files.secrets:
            everything = files | {name: Path(folder, name) for name in files.secrets}
            needed = needed_files(everything, spec.code_references) | optional_configs(everything)
            for name in needed & set(files.secrets):
                problem = (
                    f"{name} is needed, but may hold a secret, by {secret_in(everything[name])}. Read "
                    f"that from an environment variable. If it is none, add !{name} to .trainwayignore."
                )
                yield ValidationIssue(key, folder, problem)


def path_issues(spec: Spec, under: str = "") -> Iterator[ValidationIssue]:
    """Yield each path among the settings `under` a prefix that is missing, or of the wrong kind."""
    settings = spec.flat()
    for key in PATH_KEYS:
        # The inputs for drift may be a log that a server has yet to write.
        if (
            key not in ("data.source", "retrain.on_drift")
            and key.startswith(under)
            and (path := settings.get(key))
            and not is_model(path)
        ):
            if problem := missing_path_problem(path):
                yield ValidationIssue(key, path, problem)
            elif os.path.isdir(path) != key.endswith(".code"):
                yield ValidationIssue(
                    key, path, f"give a {'folder' if key.endswith('.code') else 'file'}."
                )


def source_issues(home: Home, spec: Spec) -> Iterator[ValidationIssue]:
    """Yield the problems with `data.source` and `data.dask`."""
    for source in sources_of(spec):
        if problem := _source_problem(home, source):
            yield ValidationIssue("data.source", source, problem)
    if data := spec.data:
        try:
            plan_for(home, data.dask, data.workers, str(data.source).startswith(ON_TARGET))
        except BadInput as error:
            yield ValidationIssue("data.dask", data.dask, str(error))


def sources_of(spec: Spec) -> list[str]:
    source = spec.data.source if spec.data else []
    return source if isinstance(source, list) else [source]


def _source_problem(home: Home, source: str) -> str | None:
    if AZURE_ASSET.fullmatch(source) or source.startswith(f"{ON_TARGET}/"):
        return None
    if source.startswith(ON_TARGET):
        return f"give a full path, as {ON_TARGET}/data/pets."
    if not DATASET_VERSION.fullmatch(source):
        return problem_with(source)
    try:
        Store(home).find(source)
    except BadInput as error:
        return str(error)
    return None


def target_issues(home: Home, spec: Spec) -> Iterator[ValidationIssue]:
    """Yield what the spec asks for and its target cannot give, without contacting the target."""
    try:
        profile = load_profile(spec.compute.target, home)
    except BadInput as error:
        yield ValidationIssue("compute.target", spec.compute.target, str(error))
    else:
        spec, target = profile.applied_to(spec), open_target(profile, home, offline=True)
        yield from _environment_issues(spec, target)
        yield from _capability_issues(spec, target)
        yield from _elastic_issues(spec, target)
        yield from target.validate(spec)
        yield from recipe_of(spec).validate_on(spec, target)
        # An environment that is not built yet cannot be asked about devices.
        if target.knows_nodes_offline and not (
            spec.environment.is_custom and target.is_this_machine
        ):
            yield from _topology_issues(spec, target)
    yield from launcher_settings.issues(spec)


def _elastic_issues(spec: Spec, target: Target) -> Iterator[ValidationIssue]:
    compute, problem = spec.compute, None
    if (compute.min_nodes or 0) > compute.nodes:
        problem = f"this is above compute.nodes, which is {compute.nodes}."
    elif compute.is_elastic and not target.is_elastic:
        problem = f"a job on {target.profile.kind} cannot change its size. Only Slurm's can."
    elif compute.is_elastic and not recipe_of(spec).has_training_loop:
        problem = f"only Trainway's own loop keeps its batch at another size, not {spec.recipe}."
    elif compute.is_elastic:
        for nodes in range(compute.min_nodes or 1, compute.nodes):
            smaller = spec.model_copy(
                update={"compute": compute.model_copy(update={"nodes": nodes})}
            )
            for issue in _topology_issues(smaller, target):
                problem = (
                    problem or f"the job could not run on {nodes} of its nodes: {issue.problem}"
                )
    if problem:
        yield ValidationIssue("compute.min_nodes", compute.min_nodes, problem)


def _capability_issues(spec: Spec, target: Target) -> Iterator[ValidationIssue]:
    compute, kind = spec.compute, target.profile.kind
    if recipe_of(spec).needs_shared_storage and not target.has_shared_storage:
        problem = (
            f"the recipe {spec.recipe} does not run on {kind}, whose nodes share no folder. "
            "Choose another target, or fit the model in a script of your own."
        )
        yield ValidationIssue("compute.target", compute.target, problem)
    if compute.max_cost and not target.profile.price:
        yield ValidationIssue(
            "compute.max_cost", compute.max_cost, "this needs a `price` in the target's profile."
        )
    for source in sources_of(spec):
        lacks_assets = AZURE_ASSET.fullmatch(source) and not target.data_assets
        lacks_files = source.startswith(ON_TARGET) and not (
            target.is_this_machine or target.login_node
        )
        if lacks_assets or lacks_files:
            yield ValidationIssue(
                "data.source", source, f"a {kind} target cannot read this kind of source."
            )


def _environment_issues(spec: Spec, target: Target) -> Iterator[ValidationIssue]:
    forms = spec.environment.model_dump(exclude={"inherit"}, exclude_none=True)
    key, value = next(iter(forms.items()), ("", None))
    if len(forms) > 1:
        yield ValidationIssue("environment", ", ".join(forms), "give only one of these.")
    elif forms and (key == "image" or os.path.isfile(str(value))):
        try:
            problem = target.environments.refusal(definition_for(spec, target))
        except BadInput as error:
            problem = str(error)
        if problem:
            yield ValidationIssue(f"environment.{key}", value, problem)
    elif (
        not forms and spec.script and os.path.isdir(spec.script.code) and not target.is_this_machine
    ):
        with suppress(BadInput):  # The recipe reports a folder of code that it cannot take.
            if problem := target.environments.refusal(definition_for(spec, target)):
                yield ValidationIssue("script.command", spec.script.command, problem)


def _topology_issues(spec: Spec, target: Target) -> Iterator[ValidationIssue]:
    try:
        resolve_topology(spec, target, default_python(target))
    except BadInput as error:
        key = next(iter(re.findall(r"(?:compute|train)\.\w+", str(error))), "train.strategy")
        yield ValidationIssue(key, spec.flat().get(key), str(error))
