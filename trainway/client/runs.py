"""`RunHandle` and `client.runs`: watching, finding and comparing runs."""

# ruff: noqa: PLC0415 (`status` would take twice as long with these)

from __future__ import annotations

import html
import math
import os
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from trainway.client.internal import internal
from trainway.client.progress_bars import show_progress
from trainway.core.console import console_for
from trainway.core.errors import BadInput, RunCancelled, RunFailed
from trainway.core.files import read_json_or
from trainway.core.formatting import duration
from trainway.core.home import Home
from trainway.runs import run_index
from trainway.runs.logs import Line, Logs
from trainway.runs.record import ACTIVE, Record, Status
from trainway.runs.result_tables import worth_showing
from trainway.runs.results import RegisteredModel
from trainway.runs.run import Run, new_run_id
from trainway.tracking.mlflow_store import is_shared, tracking_uri

if TYPE_CHECKING:
    from trainway.data.report.previews import SamplePreview
    from trainway.evaluation.rows import Row, Scores
    from trainway.evaluation.sample_results import SampleResults
    from trainway.pipeline.compare_runs import RunComparison
    from trainway.runs.curves import Curve
    from trainway.runs.record import RunSummary
    from trainway.runs.run_index import IndexEntry
    from trainway.runs.search import RunRow
    from trainway.spec.migrations import Tree

POLL_SECONDS = 0.2
NOTICE_SECONDS = 10  # between a handle's looks at what colleagues have done to its model


class RunHandle:
    """A run, which may still be going on. Its attributes are read from its record on each use.

    Attributes:
        is_read_only: Whether it is in MLflow only, since another home or another tool made it. Then
            whatever would change it or needs its folder raises `BadInput`, and `results()` is None.
    """

    is_read_only = False

    def __init__(
        self, run: Run, quiet: bool = False, driver: subprocess.Popen[bytes] | None = None
    ) -> None:
        self._run, self._quiet, self._driver = run, quiet, driver
        self._noticed_at = -math.inf

    @internal  # type: ignore[prop-decorator]
    @property
    def run(self) -> Run:
        """The run's folder, with the parts that work on it."""
        return self._run

    @property
    def id(self) -> str:
        """The run's id, which every command takes."""
        return self.run.id

    @property
    def record(self) -> Record:
        """The run's typed record. If nothing drives the run, its job's progress is filled in."""
        record = self.run.current()
        if (
            record.model
            and _shares_a_store(self.run.home)
            and time.monotonic() - self._noticed_at > NOTICE_SECONDS
        ):
            from trainway.runs.shared.notices import collect_notices

            collect_notices(self.run)
            record, self._noticed_at = self.run.current(), time.monotonic()
        if record.status != "interrupted":
            return record
        from trainway.runs import attempts

        return attempts.with_job_progress(self.run, record)

    @property
    def status(self) -> Status:
        """Pending, running, succeeded, failed, cancelled, skipped, or interrupted if nothing drives it."""
        return self.run.current().status

    @property
    def metrics(self) -> Scores:
        """The scores on the held-out samples, which are empty until the run has been evaluated."""
        return self.run.read().metrics or {}

    @property
    def model(self) -> RegisteredModel | None:
        """The model version that the run registered, which `predict` and `evaluate` take."""
        return self.run.read().model

    @property
    def parents(self) -> list[str]:
        """The registered models that the run started from or used, like `["pets/3"]`."""
        return self.run.read().parents

    @property
    def spec(self) -> Tree:
        """Every setting that the run has used."""
        from trainway.recipes.settings import settings_in_use

        return settings_in_use(self.run.spec, trains=not self.record.uses)

    @property
    def folder(self) -> Path:
        """The run's folder in the home. `report` there has its figures and each sample's result."""
        return self.run.folder

    def annotate(
        self,
        name: str | None = None,
        tags: Mapping[str, object] | None = None,
        note: str | None = None,
    ) -> RunHandle:
        """Give the run a name, tags or a note, here and in MLflow, and return it.

        An empty `name` or `note` removes the present one, and so does a tag whose value is None.

        Raises:
            BadInput: If one is too long, or is not what MLflow can store.
        """
        from trainway.runs.annotations import Annotations

        if problem := Annotations(name, tags or {}, note).apply_to(self.run):
            warnings.warn(problem, stacklevel=2)
        return self

    def curves(self) -> dict[str, Curve]:
        """Return every point of the run's metrics, by name. Asking again reads only the new points."""
        from trainway.runs.curves import curves_of

        return curves_of(self.run)

    def packages(self) -> dict[str, str]:
        """Return the version of each package of the run's environment, where that is known."""
        return self.run.packages()

    def results(self) -> SampleResults | None:
        """Return the run's result for each held-out sample, or None if it has none."""
        from trainway.pipeline import run_results

        return run_results.results_of(self.run)

    def samples(self, rows: Sequence[Row]) -> list[SamplePreview]:
        """Load the image, text, chat or table row behind each of these rows of `results()`."""
        from trainway.pipeline import run_results

        return run_results.samples_of(self.run, rows)

    @internal
    def feature_importance(self) -> dict[str, float]:
        """Return the permutation importance of each column of a table, if it was measured."""
        return read_json_or(self.folder / "report" / "explanation.json", {})

    def to_dict(self) -> RunSummary:
        """Return the run as `--json` prints it."""
        return self.record.summary()

    def wait(self, timeout: float | None = None) -> RunHandle:
        """Wait for the run to end, showing its log on standard error, and return it.

        A model that misses its gate is no error: see `record.gate`. Ctrl-C ends only the waiting.

        Raises:
            RunFailed: If it failed, or if its driver was killed.
            RunCancelled: If it was cancelled.
            TimeoutError: After `timeout` seconds. The run goes on.
        """
        began = time.monotonic()
        with nullcontext() if self._quiet else show_progress(self.run, console_for(sys.stderr)):
            while not self._has_ended():
                if timeout is not None and time.monotonic() - began > timeout:
                    raise TimeoutError(f"The run {self.id} is still going after {timeout:g} s.")
                time.sleep(POLL_SECONDS)
        self._raise_unless_done()
        return self

    def _has_ended(self) -> bool:
        is_driven = self._driver is not None and self._driver.poll() is None
        return not is_driven and self.status not in ACTIVE

    def _raise_unless_done(self) -> None:
        self._raise_for(self.run.current())

    def _raise_for(self, record: Record) -> None:
        if record.status == "cancelled":
            raise RunCancelled(f"The run {self.id} was cancelled.")
        if record.status == "interrupted":
            advice = f"Its job may be going on. `Client().resume({self.id!r})` takes it up."
            raise RunFailed(
                f"Nothing is driving the run {self.id}.", advice, self.id, code="run.interrupted"
            )
        if error := record.error:
            where = "" if error.rank is None else f"Rank {error.rank} on {error.host}: "
            raise RunFailed(where + error.cause, error.advice, self.id, code=error.code or "")

    def cancel(self) -> RunHandle:
        """Stop the run and its job, and wait until they have. One that has ended keeps its status."""
        from trainway.runs import driver

        driver.cancel(self.run)
        return self

    def logs(self, rank: int | None = None) -> str:
        """Return what the pipeline, the launcher and the ranks have printed so far, or only one `rank`."""
        return "".join(f"{line}\n" for line in self.log_lines(rank))

    def log_lines(self, rank: int | None = None, follow: bool = False) -> Iterator[Line]:
        """Yield the lines of `logs`, each with its `source` and `text`.

        With `follow`, go on until the run ends.
        """
        reader = Logs(self.run, rank)
        if follow:
            from trainway.runs import attempts

            while attempts.is_going_on(self.run):
                yield from reader.new_lines()
                time.sleep(self.run.target.scheduler.poll_seconds)
        yield from reader.new_lines(finished=True)

    @internal
    def log_reader(self) -> Logs:
        """Return a reader whose `new_lines()` gives the lines since its last call, without waiting."""
        return Logs(self.run)

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.status}>"

    def _repr_html_(self) -> str:
        """Show the run as a small table in Jupyter."""
        record = self.record
        facts: dict[str, object] = {
            "Run": self.id,
            "Name": record.name,
            "User": record.user,
            "Status": record.status,
            "Dataset": record.dataset,
        }
        facts |= {
            name: f"{value:.4f}" for name, value in worth_showing(record.metrics or {}).items()
        }
        facts["Model"] = f"{record.model}. {record.model.reason}" if record.model else None
        facts["Cause"] = record.error.cause if record.error else record.skipped
        facts["Time"] = duration(record.seconds["total"])
        rows = (
            f'<tr><th>{html.escape(name)}</th><td style="text-align: left">{html.escape(str(value))}</td></tr>'
            for name, value in facts.items()
            if value
        )
        return f"<table>{''.join(rows)}</table>"


class Runs:
    """`client.runs`: the home's runs, and those that MLflow has of other homes and tools."""

    def __init__(self, home: Home, quiet: bool) -> None:
        self._home, self._quiet = home, quiet
        self._shared: Mapping[str, Record] = {}

    def get(self, run: str) -> RunHandle:
        """Find a run by its id, by a part of that which no other has, or as `latest`.

        One that is not in this home is looked for in MLflow, also by MLflow's id, and is read-only.

        Raises:
            BadInput: If no run matches, or several do.
        """
        try:
            return RunHandle(run_index.find_run(self._home, run), self._quiet)
        except BadInput as error:
            if error.code == "run.not_found" and (found := self._find_in_mlflow(run)):
                return found
            raise

    @internal
    def linked(self, run_id: str) -> RunHandle:
        """Find the run that a link names. Unlike `get`, it takes no run whose id merely holds that one."""
        found = self.get(run_id)
        record = found.record
        if run_id not in (found.id, "latest", record.mlflow and record.mlflow.run_id):
            cause = f"No run is called {run_id}."
            raise BadInput(cause, f"Did you mean {found.id}?", code="run.not_found")
        return found

    def _find_in_mlflow(self, text: str) -> RunHandle | None:
        # The home's own store can have other tools' runs only, which go by MLflow's ids.
        may_be_there = _shares_a_store(self._home) or re.fullmatch(r"[0-9a-f]{8,32}", text)
        is_ours = any(text in run.id for run in run_index.all_runs(self._home))  # several, then
        if text == "latest" or is_ours or not may_be_there:
            return None
        from trainway.client.shared_runs import SharedRunHandle
        from trainway.runs.shared.store import SharedRuns

        store = SharedRuns(self._home)
        if not (logged := store.find(text)):
            return None
        if own := store.own_run(logged):
            return RunHandle(own, self._quiet)
        return SharedRunHandle(store, logged.info.run_id)

    def records(self, warn: Callable[[str], object] = lambda _: None) -> list[Record]:
        """List the records of all runs but trials, newest first. `warn` is called for each damaged one."""
        return [record for record in run_index.all_records(self._home, warn) if not record.parent]

    def search(
        self,
        text: str = "",
        *,
        status: Iterable[str] = (),
        where: Iterable[str] = (),
        sort: str = "-started",
        trials: bool = False,
        everyone: bool = False,
        limit: int | None = None,
    ) -> Sequence[RunRow]:
        """Find runs. This is quick for thousands, since it reads an index.

        Args:
            text: Words that each occur in the run's id, name, status, tags, note, dataset, model,
                flow, target or cause of failure, or are the day on which it started. Conditions may
                stand among them.
            status: Any of these.
            where: Conditions on `columns()`, like `accuracy>0.9`, `train.lr=0.01` or `team!=vision`.
            sort: A column; with `-` before it, the largest first. Runs without a value come last.
            trials: Whether the trials of sweeps count too.
            everyone: Also search the runs that MLflow has of other homes and tools. With a `limit`,
                and the newest first or a metric to sort by, only as many are fetched as that takes.
            limit: Return only the first few.

        Raises:
            BadInput: If a column or a status is unknown.
        """
        from trainway.runs import search

        statuses, conditions = (
            [one] if isinstance(one, str) else [*one] for one in (status, where)
        )
        own = run_index.index_entries(self._home, trials)

        def select(entries: Sequence[IndexEntry]) -> Sequence[RunRow]:
            return search.search(entries, _applies, text, statuses, conditions, sort)

        if not everyone:
            return select(own)[:limit]
        from trainway.runs.shared.search import SharedSearch

        shared = SharedSearch(self._home, own, select, trials)
        self._shared = shared.records
        return shared.rows(text, conditions, sort, limit)

    @internal
    def shared_records(self) -> Mapping[str, Record]:
        """Return, by id, the records that the last search of everyone's runs has fetched."""
        return self._shared

    @internal
    def columns(self) -> Sequence[str]:
        """List what runs can be shown, filtered and sorted by: facts, metrics, tags and settings.

        That includes those of the `shared_records`.
        """
        from trainway.runs import search

        shared = map(run_index.shared_entry, self._shared.values())
        return search.columns_of([*run_index.index_entries(self._home), *shared])

    @internal
    def column(self, name: str) -> str:
        """Find the column that a name like `accuracy` stands for, or raise `BadInput`."""
        from trainway.runs import search

        return search.column_called(name, self.columns())

    def compare(self, runs: Iterable[RunHandle | str]) -> RunComparison:
        """Compare runs by their settings, code, packages and mistakes.

        Of a read-only run, the code and each sample's result are not known.
        """
        from trainway.pipeline.compare_runs import ComparedRun, RunComparison

        handles = (self.get(run) if isinstance(run, str) else run for run in runs)
        return RunComparison(
            [
                ComparedRun(one.record, one.spec, one.packages, None)
                if one.is_read_only
                else ComparedRun.of(one.run)
                for one in handles
            ]
        )

    @internal
    def exists(self, run_id: str) -> bool:
        """Tell whether a run has exactly this id."""
        return "/" not in run_id and os.path.isfile(Run(self._home, run_id).store.path)

    @staticmethod
    @internal
    def new_id() -> str:
        """Make an id for a run that is yet to be started, so that starting it twice starts one."""
        return new_run_id()

    def list(self) -> list[RunHandle]:
        """List all runs but trials, newest first."""
        return [RunHandle(Run(self._home, record.run_id), self._quiet) for record in self.records()]


def _shares_a_store(home: Home) -> bool:
    return is_shared(home, tracking_uri(home))


def _applies(recipe: str, key: str) -> bool:
    from trainway.recipes.registry import recipe_named

    return recipe_named(recipe).uses(key)
