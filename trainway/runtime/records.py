"""The JSON records that a job's runner and ranks write, and that the driver reads.

`job.py` and `rank_files.py` show where each lies, and `events.py` describes the events. A key that
may be absent is declared in a subclass with `total=False`, since jobs also run on Python 3.10.
"""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict


class _DiagnosisKeys(TypedDict):
    rank: int | None  # the one that failed first, if a rank is at fault
    kind: str  # such as `exception`, `hang` or `node-lost`
    cause: str
    advice: str
    log: list[str]  # the last lines of that rank's output, or of the launcher's


class Diagnosis(_DiagnosisKeys, total=False):
    """Why an attempt failed, and what to do about it."""

    host: str  # the rank's
    error_code: str  # of the `TrainwayError` that the rank raised
    nodes: list[str]  # Slurm's names for the nodes that were lost
    will_differ: bool  # The next attempt runs under other conditions, so a restart is not counted.


class _OutcomeKeys(TypedDict):
    state: str  # the value of a final `JobState`
    restarts: bool  # Another attempt follows.


class Outcome(_OutcomeKeys, total=False):
    """How an attempt has ended. One that never started its ranks has no `code` and no `error`."""

    code: int  # the exit status, or minus the signal's number
    error: Diagnosis | None


class _ExitKeys(Outcome):
    format: int
    time: float


class AttemptExit(_ExitKeys, total=False):
    """An attempt's `exit.json`."""

    sizes: dict[str, int]  # of its files of events, so that a reader knows when it has them all


class AttemptStart(TypedDict, total=False):
    """An attempt's `start.json`. A reader takes a damaged one as empty, so any key may be absent."""

    format: int
    job_id: str
    host: str
    step: int  # of the newest checkpoint that Trainway has saved
    time: float
    nodes: int
    submitted: float  # the job's
    log_offset: int  # where this attempt's part of `runner.log` begins
    # The path, time and step of the newest checkpoint that a script has saved in its own format.
    checkpoint: str
    saved_at: float
    own_step: int
    gpus: str | None  # under PBS, the first node's CUDA_VISIBLE_DEVICES
    reserved_gpus: int  # on each node, where the job has waited for its turn


class _RankKeys(TypedDict):
    rank: int
    host: str


class RankRecord(_RankKeys, total=False):
    """A rank's `rank-N.start.json`, or its `rank-N.exit.json`, which always has `time` and `code`."""

    node: str  # Slurm's name for the host
    time: float  # when the program ended
    code: int  # its exit status, or minus the signal's number
    told_to_stop: bool  # It was sent a stopping signal before it had finished.
    out_of_memory: bool  # The kernel's oom-killer was active while it ran.
    folder: Path  # which has the rank's other files; added by the reader, and not stored


class Heartbeat(TypedDict):
    """A rank's `rank-N.heartbeat.json`."""

    host: str
    step: int | None
    ended: bool
    progress: int  # grows with any sign of work
    collectives: int  # how many the rank has entered
    looks: int  # how many times its stack has been sampled
    own: int  # how many of those samples found it computing, and not waiting for other ranks
    waiting: bool  # in the last sample
    stack: list[tuple[str, int | None, str]]  # file, line and function, innermost first


class RankHeartbeat(Heartbeat):
    """A heartbeat, with the rank and the folder that the watchdog has read it from."""

    rank: int
    folder: Path
