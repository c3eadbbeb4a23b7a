"""Searching this home's runs together with all others in MLflow.

MLflow sends every parameter of each run that it lists, so reading thousands takes many seconds.
The search has it filter and sort where it can, and stops once the first rows are certain.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.runs.record import Record
from trainway.runs.run_index import IndexEntry, shared_entry
from trainway.runs.search import RunRow, column_called, columns_of
from trainway.runs.search_terms import CONDITION, conditions_in
from trainway.runs.shared.records import SCORE_PREFIX
from trainway.runs.shared.store import SharedRuns
from trainway.tracking.tag_names import FLOW_TAG, MLFLOW_USER_TAG

if TYPE_CHECKING:
    from mlflow.entities import Run as MlflowRunEntity

Select = Callable[[Sequence[IndexEntry]], Sequence[RunRow]]
# These need no escaping in a query. A value has no digit, since `1.0` and `01` also equal `1`.
PLAIN_NAME, PLAIN_VALUE = re.compile(r"[\w./ -]+", re.A), re.compile(r"[A-Za-z_][A-Za-z_.@ -]*")


class SharedSearch:
    """One search of everyone's runs.

    Args:
        home: Whose runs MLflow is not asked about.
        own: That home's entries.
        select: Filters and sorts entries. It alone decides on the result.
        trials: Whether the trials of sweeps count too.

    Attributes:
        records: By id, those of the other runs that have been fetched.
    """

    def __init__(self, home: Home, own: Sequence[IndexEntry], select: Select, trials: bool) -> None:
        self.records: dict[str, Record] = {}
        self._store, self._entries = SharedRuns(home), list(own)
        self._select, self._trials = select, trials
        self._fetched: set[str] = set()

    def rows(
        self, text: str, where: Iterable[str], sort: str, limit: int | None
    ) -> Sequence[RunRow]:
        """Return the first rows. The arguments are those that `select` applies."""
        query = " AND ".join(_filters_for([*where, *conditions_in(text)]))
        enough, is_ranked = limit or math.inf, False
        for page in self._store.pages(query):
            self._add(page)
            if sort == "-started":
                oldest = (page[-1].info.start_time or 0) / 1000
                if sum(row["started"] >= oldest for row in self._rows_so_far()) >= enough:
                    break
            elif limit and (metric := self._metric_called(sort.removeprefix("-"))):
                if not is_ranked:
                    for key in (SCORE_PREFIX + metric, metric):  # ours, and another tool's
                        self._fetch_best(query, key, metric, sort.startswith("-"), limit)
                is_ranked = True
                if len(self._rows_so_far()) >= limit:  # Any further run would lack the metric.
                    break
        return self._select(self._entries)[:limit]

    def _fetch_best(self, query: str, key: str, metric: str, descending: bool, limit: int) -> None:
        """Fetch runs in the order of MLflow's metric `key`, until no later one could be among the first."""
        sign, order = (1, "DESC") if descending else (-1, "ASC")
        having = " AND ".join(filter(None, [query, f"metrics.`{key}` > -1e308"]))
        for page in self._store.pages(having, f"metrics.`{key}` {order}"):
            self._add(page)
            last = sign * page[-1].data.metrics[key]
            values = (row[f"metrics.{metric}"] for row in self._rows_so_far())
            if sum(value is not None and sign * value >= last for value in values) >= limit:
                return

    def _add(self, page: Sequence[MlflowRunEntity]) -> None:
        for logged in page:
            is_wanted = self._trials or logged.data.tags.get(FLOW_TAG) != "trial"
            is_new = logged.info.run_id not in self._fetched
            if is_wanted and is_new and not self._store.own_run(logged):
                self._fetched.add(logged.info.run_id)
                record = self._store.record_of(logged)
                if record.run_id in self.records:  # Two homes have chosen the same id.
                    record.run_id = logged.info.run_id
                self.records[record.run_id] = record
                self._entries.append(shared_entry(record))

    def _rows_so_far(self) -> Sequence[RunRow]:
        try:
            return self._select(self._entries)
        except BadInput as error:
            if error.code != "search.unknown_column":  # An older run may have it.
                raise
            return []

    def _metric_called(self, name: str) -> str | None:
        with suppress(BadInput):
            section, _, metric = column_called(name, columns_of(self._entries)).partition(".")
            if section == "metrics" and PLAIN_NAME.fullmatch(metric):
                return metric
        return None


def _filters_for(conditions: Iterable[str]) -> Iterator[str]:
    """Translate the conditions on a user or a tag into MLflow's filters, which may let more through."""
    for match in filter(None, map(CONDITION.fullmatch, conditions)):
        column, operator, value = match.groups()
        tag = MLFLOW_USER_TAG if column == "user" else column.removeprefix("tags.")
        is_plain = PLAIN_NAME.fullmatch(tag) and PLAIN_VALUE.fullmatch(value)
        if tag != column and operator in ("=", "==") and is_plain and value != "unknown":
            yield f"tags.`{tag}` ILIKE '{value}%'"  # Further words may belong to the value.
