"""Stage 1: the dataset version that the run trains on."""

from __future__ import annotations

from trainway.data.register import register
from trainway.recipes.kinds import RECIPES
from trainway.runs.driver import stage
from trainway.runs.run import Run

SKIPPED_SHOWN = 10


@stage("dataset")
def register_dataset(run: Run) -> None:
    data = run.spec.data
    if data is None:
        return
    kind = RECIPES[run.spec.recipe].data_kind
    version = register(run.home, data.name or run.spec.name, data, kind, run.progress)
    run.update(dataset=version.model_dump(include={"name", "version", "digest"}))
    sizes = ", ".join(f"{count:,} {split}" for split, count in version.splits.items())
    run.say(f"Dataset {version.name}:{version.version} has {sizes or f'{version.files:,} files'}.")
    for warning in version.warnings:
        run.warn(warning)
    for skipped in version.skipped[:SKIPPED_SHOWN]:
        run.warn(f"Skipped {skipped['path']}: {skipped['reason']}.")
    if (more := len(version.skipped) - SKIPPED_SHOWN) > 0:
        run.warn(f"Skipped {more:,} more files; `trainway data show {version.name}` lists them.")
