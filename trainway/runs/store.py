"""A run's record on disk, and every way in which it changes."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from trainway.core.errors import DamagedFile, TrainwayError
from trainway.core.files import check_format, read_json, write_atomically
from trainway.runs.control import identity_of
from trainway.runs.record import (
    DONE,
    FORMAT,
    GATE_MISSED,
    Activity,
    JobEntry,
    Record,
    Stage,
    Status,
    Trial,
)
from trainway.runs.results import Cost, Failure, PrefectRun, Result
from trainway.runtime.job import JobState
from trainway.spec.migrations import Tree


class RecordStore:
    """A run's `run.json`, with a method for each way in which it changes.

    Each change reads, edits and replaces the file under a lock, so any process may make one.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / "run.json"

    def exists(self) -> bool:
        return self.path.exists()

    def read(self) -> Record:
        try:
            return Record.model_validate(check_format(read_json(self.path), FORMAT, self.path))
        except (ValueError, LookupError, TypeError) as error:
            advice = "Restore it, or delete its folder."
            raise DamagedFile(f"{self.path} is damaged.", advice) from error

    def create(self, record: Record) -> None:
        """Write the first record, unless another process has."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name("record.lock")):
            if not self.exists():
                write_atomically(self.path, record.to_json())

    @contextmanager
    def _editing(self) -> Iterator[Record]:
        with FileLock(self.path.with_name("record.lock")):
            record = self.read()
            yield record
            write_atomically(self.path, record.to_json())

    # The run as a whole.

    def expect_driver(self, pid: int | None = None, status: Status | None = None) -> None:
        """Name the process that is about to drive the run, so that it does not look interrupted."""
        with self._editing() as record:
            record.owner = identity_of(pid)
            record.status = status or record.status

    def queue_for_worker(self, flow_run_id: str | None = None) -> None:
        """Mark the run as queued for Prefect's worker.

        Call it before asking Prefect, and again with the flow run that Prefect has made.
        """
        with self._editing() as record:
            record.queued_as = flow_run_id
            if flow_run_id:
                record.prefect = record.prefect or PrefectRun(flow_run_id=flow_run_id)
            else:
                record.queued = True

    def begin(self) -> None:
        with self._editing() as record:
            record.status = "running"
            record.error = None
            record.exit_status = None
            record.owner = None
            record.queued = False

    def skip(self, reason: str) -> None:
        with self._editing() as record:
            record.skipped = reason

    def end(self, status: Status, error: TrainwayError | None = None) -> None:
        """Record the run's final status, exit status and error, and close its open stages."""
        with self._editing() as record:
            record.status, record.activity, record.owner = status, None, None
            record.error = Failure.model_validate(error.details()) if error else None
            record.seconds["total"] = round(time.time() - record.created, 2)
            if status not in DONE:
                record.exit_status = error.exit_status if error else 1
            else:
                record.exit_status = GATE_MISSED if record.has_missed_gate else 0
            for stage in record.stages.values():
                if stage.state == ("pending" if status == "skipped" else "running"):
                    stage.seconds, stage.state = stage.elapsed, status

    def reopen(self, spec: Tree, repeat_from: str | None) -> None:
        """Make the run ready to go on with this spec, repeating a stage and all after it."""
        with self._editing() as record:
            record.spec = spec
            record.status, record.owner, record.exit_status = "pending", identity_of(), None
            if not repeat_from:
                return
            names = list(record.stages)
            repeated = names[names.index(repeat_from) :]
            record.stages |= {name: Stage() for name in repeated[1:]}
            record.stages[repeat_from].state = "pending"  # Its time goes on adding up.
            if record.model:
                record.earlier_models.append(record.model)
            outdated = record.gate.doubts if record.gate else []
            record.warnings = [text for text in record.warnings if text not in outdated]
            record.metrics = record.champion = record.gate = record.model = None
            record.slices = []
            if "training" in repeated:
                for entry in record.jobs.values():
                    entry.closed = True

    def annotate(self, title: str | None, tags: Mapping[str, str | None], note: str | None) -> None:
        """Change the run's title, tags and note. A `title` or `note` of None stays as it is."""
        with self._editing() as record:
            record.title = record.title if title is None else title or None
            record.note = record.note if note is None else note
            record.tags |= tags

    def mark_cleaned(self) -> None:
        with self._editing() as record:
            record.cleaned = True

    # Stages and their results.

    def begin_stage(self, name: str) -> None:
        with self._editing() as record:
            seconds = record.stages[name].seconds
            record.stages[name] = Stage(state="running", started=time.time(), seconds=seconds)

    def finish_stage(self, name: str, result: Result | None) -> None:
        with self._editing() as record:
            if result:
                record.take(result)
            stage = record.stages[name]
            stage.seconds, stage.state = round(record.seconds_of(name) or 0, 2), "succeeded"
            record.activity = None
            if record.sweep:  # an extended sweep's best trial may be one that it has registered
                record.earlier_models = [
                    one for one in record.earlier_models if one != record.model
                ]

    def save(self, result: Result) -> None:
        """Store a result that is needed, or worth showing, before its stage ends."""
        with self._editing() as record:
            record.take(result)

    def add_inputs(self, folders: dict[str, str]) -> None:
        with self._editing() as record:
            record.inputs |= folders

    def set_fingerprint(self, fingerprint: dict[str, str]) -> None:
        with self._editing() as record:
            record.fingerprint = fingerprint

    def warm_start(self, reference: str, model_settings: Tree) -> None:
        """Point the spec's `model` at a registered model's weights."""
        with self._editing() as record:
            record.started_from, record.own_model = reference, dict(record.spec["model"])
            if record.spec["model"].get("weights"):
                record.spec["model"]["weights"] = None
            record.spec["model"] |= model_settings

    def set_script_settings(self, settings: Tree) -> None:
        with self._editing() as record:
            record.script_settings = settings

    def set_activity(self, activity: Activity) -> None:
        with self._editing() as record:
            record.activity = activity

    def add_warnings(self, *texts: str) -> None:
        with self._editing() as record:
            record.warnings += [text for text in texts if text not in record.warnings]

    def add_doubt(self, text: str) -> None:
        with self._editing() as record:
            if text not in record.doubts:
                record.doubts.append(text)

    # Jobs.

    def put_job(self, name: str, entry: JobEntry) -> None:
        with self._editing() as record:
            record.jobs[name] = entry

    def set_job_id(self, name: str, job_id: str) -> JobEntry:
        with self._editing() as record:
            record.jobs[name].id, record.jobs[name].closed = job_id, False
        return record.jobs[name]

    def close_job(self, name: str) -> None:
        """Mark a job's end as reported, so that the next driver submits a new one."""
        with self._editing() as record:
            record.jobs[name].closed = True

    def set_job_page(self, url: str) -> None:
        with self._editing() as record:
            record.job_page = url

    def cancel_attempts(self) -> None:
        with self._editing() as record:
            for number, attempt in enumerate(record.attempts):
                if not JobState(attempt.state).is_final:
                    record.attempts[number] = attempt.model_copy(update={"state": "cancelled"})

    def charge(self, node_hours: dict[str, float], cost: Cost) -> None:
        with self._editing() as record:
            record.node_hours = node_hours
            record.cost = cost

    # Trials.

    def add_trials(self, points: list[Tree]) -> list[Trial]:
        """Add a trial for each set of values, and return all trials."""
        with self._editing() as record:
            for number, params in enumerate(points, len(record.trials) + 1):
                run_id = f"{record.run_id}-t{number}"
                record.trials.append(Trial(number=number, run_id=run_id, params=params))
        return record.trials

    def save_trials(self, trials: list[Trial], seconds: float | None = None) -> None:
        """Store the trials with their sums. `seconds` is the time that they have had so far."""
        with self._editing() as record:
            record.trials, record.step = trials, sum(trial.steps for trial in trials)
            record.seconds["training"] = round(sum(trial.seconds for trial in trials), 2)
            if seconds is not None:
                record.seconds["trials"] = round(seconds, 2)
            if record.profile.get("price"):
                record.cost = Cost(so_far=sum(trial.cost for trial in trials), projected=None)

    def stop_trials(self, run_ids: Collection[str]) -> None:
        """Mark these and the running trials as stopped, so that they go on if the run does."""
        with self._editing() as record:
            for trial in record.trials:
                if not trial.is_over and (trial.state == "running" or trial.run_id in run_ids):
                    trial.state = "stopped"

    def retry_trials_if_all_failed(self) -> None:
        """Reopen the trials if all have failed, since resuming is then a request to try again."""
        with self._editing() as record:
            if all(trial.state in ("failed", "cancelled") for trial in record.trials):
                for trial in record.trials:
                    trial.state, trial.cause = "stopped", None

    def set_profile(self, profile: Tree) -> None:
        with self._editing() as record:
            record.profile = profile

    def set_compute(self, settings: Tree) -> None:
        """Change settings of a trial's `compute`, as its sweep's have changed."""
        with self._editing() as record:
            record.spec["compute"] |= settings
