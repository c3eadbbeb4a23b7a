"""The commands `train`, `retrain`, `resume`, `reproduce`, `sweep` and `scale`."""

import shlex
from contextlib import suppress
from typing import Annotated

import yaml

from app.cli.clients import client_for_runs, show_started
from app.cli.output import Output
from app.cli.parameters import (
    Detach,
    Note,
    Out,
    RunName,
    Set,
    SpecName,
    Tags,
    Target,
    Text,
    Title,
    arg,
    tags_in,
)
from app.cli.runs import show_study
from trainway.client.api import Client
from trainway.core.errors import BadInput
from trainway.core.formatting import counted, value_text
from trainway.pipeline.preview import Preview
from trainway.studies.preview import StudyPreview


def train(
    spec: SpecName,
    /,
    *,
    out: Out,
    overrides: Set = (),
    target: Target = None,
    detach: Detach = False,
    dry_run: Annotated[
        bool, arg("Check the spec, and show what would be submitted; the data is not read.")
    ] = False,
    output: Annotated[
        Text, arg("With --dry-run, pack the data and write the job's files there.", "DIR")
    ] = None,
    name: Title = None,
    tags: Tags = (),
    note: Note = None,
) -> int:
    if dry_run:
        plan = Client().preview(spec, overrides, target, output)
        out.result(plan.to_dict(), lambda: _show_plan(plan, out))
        return 0
    if output:
        raise BadInput("--output goes with --dry-run.", code="cli.output_without_dry_run")
    run = client_for_runs(out, detach).train(
        spec, overrides, target, wait=False, name=name, tags=tags_in(tags), note=note
    )
    return show_started(run, out, detach)


def retrain(
    spec: SpecName,
    /,
    *,
    out: Out,
    overrides: Set = (),
    target: Target = None,
    detach: Detach = False,
) -> int:
    run = client_for_runs(out, detach).retrain(spec, overrides, target, wait=False)
    return show_started(run, out, detach)


def resume(run: RunName, /, *, out: Out, overrides: Set = (), detach: Detach = False) -> int:
    resumed = client_for_runs(out, detach).resume(run, overrides, wait=False)
    return show_started(resumed, out, detach)


def sweep(
    spec: Annotated[str, arg("A spec with sweep.space, such as mnist-sweep.")],
    /,
    *,
    out: Out,
    overrides: Set = (),
    target: Target = None,
    detach: Detach = False,
    dry_run: Annotated[bool, arg("Check the spec, and list the trials that would run.")] = False,
    name: Title = None,
    tags: Tags = (),
    note: Note = None,
) -> int:
    if dry_run:
        plan = Client().preview_study("sweep", spec, overrides, target)
        out.result(plan.to_dict(), lambda: _show_trials(plan, out))
        return 0
    run = client_for_runs(out, detach).sweep(
        spec, overrides, target, wait=False, name=name, tags=tags_in(tags), note=note
    )
    return show_started(run, out, detach)


def reproduce(
    run: RunName,
    /,
    *,
    out: Out,
    detach: Detach = False,
    current_packages: Annotated[
        bool, arg("Use the packages that are installed now, even where the run had others.")
    ] = False,
) -> int:
    client = client_for_runs(out, detach)
    again = client.reproduce(run, wait=False, current_packages=current_packages)
    return show_started(again, out, detach)


def scale(
    spec: Annotated[Text, arg("A spec file, or a preset.")] = None,
    /,
    *,
    out: Out,
    ranks: Annotated[Text, arg("The numbers of ranks to try, on one node.", "1,2,4")] = None,
    nodes: Annotated[Text, arg("Or the numbers of nodes.", "1,2,4")] = None,
    steps: Annotated[Text, arg("Of each trial. Default: 200.", "N")] = None,
    goal: Annotated[Text, arg("Time each size until it reaches this.", "SCORE")] = None,
    seconds: Annotated[
        Text, arg("Instead of a spec, times that you have for the sizes.", "71,53,94")
    ] = None,
    overrides: Set = (),
    target: Target = None,
    detach: Detach = False,
) -> int:
    if bool(spec) == bool(seconds):
        raise BadInput(
            "Give a spec to measure, or else --seconds that you have measured.",
            code="scale.conflicting_flags",
        )
    if ranks and nodes:
        raise BadInput("Give --ranks or --nodes, not both.", code="scale.conflicting_flags")
    if not spec:
        if goal or steps or overrides or target:
            raise BadInput(
                "--seconds runs nothing, so it takes only --ranks or --nodes.",
                code="scale.conflicting_flags",
            )
        report = Client.scale_from_times(
            _times(ranks or nodes or "", seconds or ""), "ranks" if ranks else "nodes"
        )
        out.result(report.model_dump(), lambda: show_study(report, out))
        return 0
    flags = {"steps": steps, "goal": goal}
    if ranks or nodes:  # either replaces both of the spec's
        flags |= {"ranks": ranks or "", "nodes": nodes or ""}
    from_flags = [f"scale.{key}={value}" for key, value in flags.items() if value is not None]
    run = client_for_runs(out, detach).scale(spec, [*overrides, *from_flags], target, wait=False)
    return show_started(run, out, detach)


def _times(sizes: str, seconds: str) -> dict[int, float]:
    """Pair sizes with seconds.

    If they are not numbers that pair up, return nothing, which is then refused.
    """
    with suppress(ValueError):
        pairs = list(zip(map(int, sizes.split(",")), map(float, seconds.split(",")), strict=True))
        if len(dict(pairs)) == len(pairs):
            return dict(pairs)
    return {}


def _show_plan(plan: Preview, out: Output) -> None:
    sections = {
        "The spec": yaml.safe_dump(plan.spec, sort_keys=False, allow_unicode=True),
        **{name: text for name, text in plan.files.items() if not name.endswith(".json")},
        "The runner starts": shlex.join(plan.launcher),
        "Each rank runs": shlex.join(plan.program),
    }
    if plan.commands:
        sections = {"To submit it": "\n".join(plan.commands)}
    for title, text in sections.items():
        out.line(f"# {title}\n{text.rstrip()}\n")
    for warning in plan.warnings:
        out.news(f"Warning: {warning}")
    out.news("Nothing was submitted.")


def _show_trials(plan: StudyPreview, out: Output) -> None:
    rows = ((n, *map(value_text, trial.values())) for n, trial in enumerate(plan.trials, 1))
    out.table(["Trial", *plan.trials[0]], rows)
    out.line(f"\nAt most {counted(plan.count, 'trial')}, {plan.at_once} at a time.")
    if len(plan.trials) < plan.count:
        out.line("The search chooses the later ones from the scores of the earlier ones.")
    out.news("Nothing was submitted.")
