"""The last stage of `reproduce`: whether the weights are the original's, and if not, why."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from trainway.core.errors import TrainwayError
from trainway.pipeline.compare_runs import ComparedRun, RunComparison
from trainway.pipeline.stages import stage
from trainway.recipes.registry import recipe_of
from trainway.runs.results import Evaluation, Reproduction
from trainway.runs.run import Run

PACKAGES_NAMED = 10
UNEXPLAINED = {
    "script": "A script repeats only if it seeds all of its random numbers.",
    "cuda": "On a GPU, a run repeats exactly only with train.deterministic=true.",
    "cpu": "Another kind of processor rounds differently, as does code that draws unseeded numbers.",
}


@stage("comparison", stored=lambda record: record.reproduction)
def compare_with_original(run: Run, evaluation: Evaluation) -> Reproduction:
    """Compare the run's weights with the original's, and list what may explain a difference."""
    record = run.read()
    assert record.reproduction and record.compute
    original = Run(run.home, record.reproduction.of)
    if not original.exists():
        raise TrainwayError(
            f"The run {original.id} has been deleted, so nothing can be compared.",
            code="reproduce.original_deleted",
        )
    before, after = _weights_of(original), _weights_of(run)
    same = before == after if before and after else None
    differences = list(_differences(original, run))
    if same is False:
        kind = "script" if recipe_of(run.spec).runs_users_program else record.compute.device
        differences.append(UNEXPLAINED.get(kind, UNEXPLAINED["cuda"]))
    elif same is None:
        differences.append("There are no weights to compare, since the script left no model.")
    result = Reproduction(of=original.id, same_weights=same, differences=differences)
    run.log.info(" ".join([str(result), *differences]))
    return result


def _weights_of(run: Run) -> str | None:
    """Return the digest of a run's weights, or None if it left no model."""
    if model := run.read().model:
        return model.weights_sha256
    with tempfile.TemporaryDirectory(dir=run.folder) as scratch:
        return recipe_of(run.spec).export(run, Path(scratch, "model"), {})


def _differences(original: Run, run: Run) -> Iterator[str]:
    comparison = RunComparison([ComparedRun.of(original), ComparedRun.of(run)])
    for name, (before, after) in comparison.scores().items():
        is_a_duration = "runtime" in name or "second" in name
        if before != after and None not in (before, after) and not is_a_duration:
            yield f"{name} was {before:.6g}, and is {after:.6g}."
    changed = [
        f"{name} was {before or 'absent'}, and is {after or 'absent'}"
        for name, (before, after) in comparison.environment().items()
    ]
    if changed:
        unnamed = len(changed) - PACKAGES_NAMED
        more = f"; and {unnamed} more" if unnamed > 0 else ""
        yield f"In the environment, {'; '.join(changed[:PACKAGES_NAMED])}{more}."
    if original.read().earlier_models:
        yield "The original was extended, so its first steps had a shorter run's learning rates."
