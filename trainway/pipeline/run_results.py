"""A run's result for each held-out sample, and the samples themselves."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from trainway.core.errors import BadInput, DamagedFile
from trainway.core.tables import from_csv
from trainway.data.formats.table import key_of
from trainway.data.formats.table_files import read_table
from trainway.data.report.previews import Index, SamplePreview, index_of, previews
from trainway.evaluation.metrics import Row
from trainway.evaluation.sample_results import SampleResults
from trainway.recipes.language import chats
from trainway.recipes.registry import recipe_named
from trainway.recipes.script.results import PREDICTIONS, plain_label
from trainway.runs.run import Run


def results_of(run: Run) -> SampleResults | None:
    record = run.read()
    files = (run.folder / "report" / name for name in PREDICTIONS)
    if not (record.metrics and (file := next(filter(Path.exists, files), None))):
        return None
    by_user = recipe_named(record.spec["recipe"]).runs_users_program
    classes = tuple(record.metrics.get("per_class") or ())
    results = _read(
        file, file.stat().st_mtime_ns, by_user and bool(record.spec["script"]["evaluate"]), classes
    )
    positive = record.metrics.get("positive")
    return replace(results, positive=positive) if positive in classes else results


@lru_cache(maxsize=4)
def _read(file: Path, written: int, by_user: bool, classes: tuple[str, ...]) -> SampleResults:
    try:
        return SampleResults.of_table(_users_rows(file) if by_user else from_csv(file), classes)
    except (ValueError, LookupError) as error:
        raise DamagedFile(f"{file} is damaged.", "MLflow has a copy, under evaluation.") from error


def _users_rows(file: Path) -> list[dict[str, str]]:
    table = read_table(file, file.name, "prediction")
    rows = [{key_of(name): row[name] for name in table.columns} for _, row in table.rows]
    return [row | {key: plain_label(row[key]) for key in ("label", "prediction")} for row in rows]


def _index(run: Run) -> Index | None:
    dataset = run.read().dataset
    try:
        return index_of(run.home, dataset.digest) if dataset else None
    except BadInput:  # The dataset has been deleted.
        return None


def samples_of(run: Run, rows: Sequence[Row]) -> list[SamplePreview]:
    """The sample of each row. One that cannot be told, or read, has only its id."""
    ids, index, record = [str(row["id"]) for row in rows], _index(run), run.read()
    if not (index and record.dataset and rows):
        return [SamplePreview(id) for id in ids]
    if index.manifest.columns.get("task") == chats.TASK:
        # Chats are numbered as they are scored. That leaves out any whose answer is cut off whole.
        split = (record.metrics or {}).get("split")
        held_out = [sample.id for sample in index.manifest.samples if sample.split == split]
        if len(held_out) == rows[0]["of"]:
            ids = [held_out[int(id)] for id in ids]
    return previews(run.home, record.dataset.digest, ids)


def identities(run: Run, rows: Sequence[Row]) -> list[str]:
    """What tells each row's sample in any version of its dataset, where its id may be another's."""
    index, ids = _index(run), [str(row["id"]) for row in rows]
    if not (index and all(id in index.samples for id in ids)):
        dataset = run.read().dataset
        return [f"{dataset.digest if dataset else ''} {id}" for id in ids]
    return [index.manifest.content_of(index.samples[id]) for id in ids]
