"""Searching this home's runs together with all others in MLflow."""

from collections.abc import Callable, Sequence

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.runs.record import Record
from trainway.runs.run_index import IndexEntry, shared_entry
from trainway.runs.search import RunRow
from trainway.runs.shared.store import SharedRuns

Select = Callable[[Sequence[IndexEntry]], Sequence[RunRow]]


def search_everyone(
    home: Home, own: Sequence[IndexEntry], select: Select, trials: bool, enough: int | None
) -> tuple[Sequence[RunRow], dict[str, Record]]:
    """Return the rows that `select` chooses, and the records of the other homes' runs by id.

    MLflow is read newest first, and no further once the newest `enough` matches are certain.
    """
    entries, records = list(own), dict[str, Record]()
    seen = set()
    for page, oldest in SharedRuns(home).pages(trials):
        for record in page:
            assert record.mlflow
            if record.mlflow.run_id in seen:  # A new run has pushed it onto the next page.
                continue
            seen.add(record.mlflow.run_id)
            if record.run_id in records:  # Two homes have chosen the same id.
                record.run_id = record.mlflow.run_id
            records[record.run_id] = record
            entries.append(shared_entry(record))
        if enough is not None and _count_since(select, entries, oldest) >= enough:
            break
    return select(entries), records


def _count_since(select: Select, entries: Sequence[IndexEntry], start: float) -> int:
    try:
        return sum(row["started"] >= start for row in select(entries))
    except BadInput as error:
        if error.code != "search.unknown_column":  # An older run may have it.
            raise
        return 0
