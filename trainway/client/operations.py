"""Long work that is not a run, such as an export, in a process that outlives whoever asked for it.

operations/ID/request.json    what was asked for, and by which process it is being done
operations/ID/progress.json   how far that is
operations/ID/outcome.json    its result or its error
operations/ID/notes.json      what a person has decided about the result
"""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from trainway.client.internal import internal
from trainway.core.caches import discard
from trainway.core.errors import BadInput, Question, TrainwayError, suggest
from trainway.core.files import digest_of, read_json, read_json_or, write_json
from trainway.core.home import Home, starting_folder
from trainway.core.progress import Progress
from trainway.runs.control import identity_of, is_alive
from trainway.runs.record import Activity
from trainway.runtime import own_packages
from trainway.runtime.replies import ErrorDetails

KINDS = ("register", "init", "export", "audit", "drift", "doctor")
PROGRAM = "trainway.client.operation_main"
PROGRESS_SECONDS = 0.25

Status = Literal["running", "succeeded", "failed"]


class OperationRequest(TypedDict):
    """An operation's `request.json`. `owner` is the id and start time of its process."""

    kind: str
    arguments: dict[str, Any]  # of the client's method
    started: float
    owner: tuple[int, float]


class OperationOutcome(TypedDict, total=False):
    """An operation's `outcome.json`, which has one of the two keys."""

    result: object
    error: ErrorDetails


class Operation:
    """Work that goes on in the background. Its attributes are read from its folder on each use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder  # which also holds any files that it makes

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of the client's method that it calls."""
        return self._request["arguments"]

    @property
    def started(self) -> float:
        """When it started, in seconds since the Unix epoch."""
        return self._request["started"]

    @property
    def status(self) -> Status:
        """Running, succeeded or failed. One whose process has gone has failed."""
        if is_alive(self._request["owner"]) and not self._outcome:
            return "running"
        return "succeeded" if "result" in self._outcome else "failed"

    @property
    def progress(self) -> Activity:
        """Its `label`, and the work `done` of a `total`, if that is known."""
        starting = {"label": "Starting", "done": 0, "total": None}
        return Activity.model_validate(read_json_or(self.folder / "progress.json", starting))

    def result(self) -> Any:
        """Wait for it to end, and return what its command prints with `--json`.

        Raises:
            TrainwayError: If it has failed.
        """
        while (status := self.status) == "running":
            time.sleep(0.1)
        if status == "succeeded":
            return self._outcome["result"]
        cut_off: ErrorDetails = {
            "code": "client.operation_cut_off",
            "cause": "It was cut off.",
            "advice": f"Try again, or see {self.folder / 'log'}.",
        }
        error = self._outcome.get("error", cut_off)
        if question := Question.from_details(error):
            raise question
        raise TrainwayError(error["cause"], error["advice"], code=error.get("code", ""))

    @property
    def notes(self) -> dict[str, Any]:
        """What `note` has stored."""
        return read_json_or(self.folder / "notes.json", {})

    def note(self, key: str, value: Any) -> None:
        """Keep a JSON value with it, such as a decision on an audit's suggestion."""
        with self._lock:
            write_json(self.folder / "notes.json", self.notes | {key: value}, durable=False)

    def carry_out(self, work: Callable[[str, dict[str, Any], Path, Progress], Any]) -> None:
        """Call `work` with its kind, arguments, folder and progress. Its own process does this."""
        written = 0.0

        def progress(label: str, done: int, total: int | None) -> None:
            nonlocal written
            if time.monotonic() - written > PROGRESS_SECONDS:
                activity = {"label": label, "done": done, "total": total}
                write_json(self.folder / "progress.json", activity, durable=False)
                written = time.monotonic()

        try:
            outcome = {"result": work(self._request["kind"], self.arguments, self.folder, progress)}
        except TrainwayError as error:
            outcome = {"error": error.details()}
        except OSError as error:
            cause = f"{error.filename or 'The system reports'}: {error.strerror or error}."
            outcome = {"error": {"code": "client.system_error", "cause": cause, "advice": ""}}
        write_json(self.folder / "outcome.json", outcome)

    @property
    def _lock(self) -> Any:
        return Home(self.folder.parents[1]).lock("operations")

    @property
    def _request(self) -> OperationRequest:
        with self._lock:  # which `start` holds until it has written the file
            return read_json(self.folder / "request.json")

    @property
    def _outcome(self) -> OperationOutcome:
        return read_json_or(self.folder / "outcome.json", OperationOutcome())


@internal
class Operations:
    """`client.operations`: long work in the background, which outlives the caller.

    There is one for each `kind` and `subject`, such as the export of `pets/3`. The kinds are
    `register`, `init`, `export`, `audit`, `drift` and `doctor`.
    """

    def __init__(self, home: Home) -> None:
        self._home = home

    def start(self, kind: str, subject: str, /, **arguments: Any) -> Operation:
        """Call the `Client`'s method of that kind, with arguments that are JSON values.

        It takes the place of an earlier one that has ended.

        Raises:
            BadInput: If one with other arguments is still going. One with the same is returned.
        """
        if kind not in KINDS:
            raise BadInput(
                f"{kind} is not an operation.",
                suggest(kind, KINDS),
                code="client.unknown_operation",
            )
        operation = Operation(folder := self._folder(kind, subject))
        with self._home.lock("operations-starting"):
            if self.get(kind, subject) and operation.status == "running":
                if operation.arguments != arguments:
                    raise BadInput(
                        f"Another {kind} is still going.",
                        "Wait for it to end.",
                        code="client.operation_running",
                    )
                return operation
            with self._home.lock("operations"):
                discard(folder)
                folder.mkdir(parents=True)
                request = {"kind": kind, "arguments": arguments, "started": time.time()}
                write_json(folder / "request.json", request | {"owner": self._spawn(folder)})
        return operation

    def get(self, kind: str, subject: str) -> Operation | None:
        """Return the latest operation of that kind for that subject, running or ended, if there is one."""
        folder = self._folder(kind, subject)
        with self._home.lock("operations"):
            return Operation(folder) if (folder / "request.json").exists() else None

    def list(self, kind: str) -> Sequence[Operation]:
        """List the latest operation of that kind for each subject, oldest first."""
        with self._home.lock("operations"):
            requests = list((self._home / "operations").glob(f"{kind}-*/request.json"))
        return sorted((Operation(file.parent) for file in requests), key=lambda one: one.started)

    def _folder(self, kind: str, subject: str) -> Path:
        return self._home / "operations" / f"{kind}-{digest_of(subject)[:16]}"

    def _spawn(self, folder: Path) -> tuple[int, float]:
        variables = {"TRAINWAY_HOME": str(self._home.root)}
        variables["TRAINWAY_STARTING_FOLDER"] = str(starting_folder())
        with (folder / "log").open("ab") as log:
            process = subprocess.Popen(
                [*own_packages.command(PROGRAM), str(folder)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=os.environ | variables,
                start_new_session=True,
            )
        identity = identity_of(process.pid)
        threading.Thread(target=process.wait, daemon=True).start()  # reaps it
        return identity
