"""The process that looks after a job from the inside: `python -m trainway.runtime.runner FOLDER`.

It starts the launcher, stops it when it must, and writes an exit record for each attempt.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from trainway import launchers
from trainway.files import write_json
from trainway.runtime import diagnosis, processes
from trainway.runtime.job import (
    ATTEMPT_VARIABLE,
    CANCEL_FILE,
    FORMAT,
    Job,
    JobState,
    attempt_name,
    attempts_in,
)

GRACE_SECONDS = 5


class Runner:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.job = Job.read(folder)
        self.deadline = time.monotonic() + (self.job.seconds or float("inf"))
        self.signalled = False

    def on_signal(self, number: int, frame: object) -> None:
        self.signalled = True

    def run(self) -> JobState:
        attempt = self.folder / attempt_name(len(attempts_in(self.folder)) + 1)
        job_id = os.environ.get("TRAINWAY_JOB_ID") or str(os.getpid())
        start = {"format": FORMAT, "job_id": job_id, "host": socket.gethostname()}
        write_json(attempt / "start.json", {**start, "time": time.time()})
        state, code = self.launch(attempt)
        error = None
        if state is JobState.FAILED:
            error = diagnosis.diagnose(attempt, code)
        elif state is JobState.TIMEOUT:
            error = diagnosis.out_of_time(self.job.seconds)
        outcome = {"state": state.value, "code": code, "error": error, "time": time.time()}
        write_json(attempt / "exit.json", {"format": FORMAT, **outcome})
        return state

    def launch(self, attempt: Path) -> tuple[JobState, int]:
        command = launchers.command_for(self.job)
        launcher = subprocess.Popen(
            command.argv,
            env={**os.environ, **command.env, ATTEMPT_VARIABLE: str(attempt)},
            start_new_session=True,
            preexec_fn=processes.dies_with_parent(),
        )
        try:
            while launcher.poll() is None:
                if reason := self.reason_to_stop():
                    launcher.terminate()
                    with suppress(subprocess.TimeoutExpired):
                        launcher.wait(GRACE_SECONDS)
                    return reason, launcher.returncode or 1
                time.sleep(0.05)
        finally:
            processes.kill_descendants()
        finished = diagnosis.all_succeeded(attempt, self.job.topology.ranks)
        return (JobState.SUCCEEDED, 0) if finished else (JobState.FAILED, launcher.returncode or 1)

    def reason_to_stop(self) -> JobState | None:
        if (self.folder / CANCEL_FILE).exists():
            return JobState.CANCELLED
        if time.monotonic() > self.deadline:
            return JobState.TIMEOUT
        return JobState.PREEMPTED if self.signalled else None


def main() -> int:
    runner = Runner(Path(sys.argv[1]).absolute())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, runner.on_signal)
    processes.adopt_orphans()
    return 0 if runner.run() is JobState.SUCCEEDED else 1


if __name__ == "__main__":
    sys.exit(main())
