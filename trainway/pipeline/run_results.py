"""A run's result for each held-out sample, and the samples themselves."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from trainway.core.errors import BadInput, DamagedFile
from trainway.core.home import Home
from trainway.data.report.previews import Index, SamplePreview, index_of, preview_samples
from trainway.evaluation.rows import Row
from trainway.evaluation.sample_results import SampleResults
from trainway.recipes.data_kinds import kind_named
from trainway.recipes.registry import recipe_of
from trainway.runs.run import Run


def results_of(run: Run) -> SampleResults | None:
    """Read a run's result for each held-out sample, if it has been evaluated and has any.

    Raises:
        DamagedFile: If its report's predictions cannot be read.
    """
    if not (scores := run.read().metrics):
        return None
    written = tuple(file.stat().st_mtime_ns for file in run.folder.glob("report/predictions.*"))
    results, positive = _read(run.home, run.id, written), scores.get("positive")
    return (
        replace(results, positive=positive) if results and positive in results.classes else results
    )


@lru_cache(maxsize=4)
def _read(home: Home, run_id: str, written: tuple[int, ...]) -> SampleResults | None:
    run = Run(home, run_id)
    try:
        return recipe_of(run.spec).read_results(run)
    except (ValueError, LookupError) as error:
        cause = f"The predictions in {run.folder / 'report'} are damaged."
        raise DamagedFile(cause, "MLflow has a copy, under evaluation.") from error


def _index(run: Run) -> Index | None:
    dataset = run.read().dataset
    try:
        return index_of(run.home, dataset.digest) if dataset else None
    except BadInput:  # The dataset has been deleted.
        return None


def samples_of(run: Run, rows: Sequence[Row]) -> list[SamplePreview]:
    """Load the sample of each row. One that cannot be identified, or read, has only its id."""
    ids, index, record = [str(row["id"]) for row in rows], _index(run), run.read()
    if not (index and record.dataset and rows):
        return [SamplePreview(id) for id in ids]
    kind, split = kind_named(index.manifest.kind), (record.metrics or {}).get("split")
    scored = [sample for sample in index.manifest.samples if sample.split == split]
    if (recipe := recipe_of(run.spec)).data_kind_for(run).has_samples:
        ids = kind.sample_ids(index.manifest, rows, scored) or ids
    previews = preview_samples(run.home, kind, record.dataset.digest, ids)
    # A sample with an image has its file here.
    return [
        replace(one, image=recipe.draw_result(row, index) or one.image) if one.image else one
        for one, row in zip(previews, rows, strict=True)
    ]


def identities(run: Run, rows: Sequence[Row]) -> list[str]:
    """Identify each row's sample by its content, since ids differ between a dataset's versions."""
    index, ids = _index(run), [str(row["id"]) for row in rows]
    if not (index and all(id in index.samples for id in ids)):
        dataset = run.read().dataset
        return [f"{dataset.digest if dataset else ''} {id}" for id in ids]
    return [index.manifest.content_of(index.samples[id]) for id in ids]
