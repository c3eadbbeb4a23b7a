"""The process that looks after a job from the inside: `python -m trainway.runtime.runner FOLDER`.

It starts the launcher, stops it when it must, and writes an exit record for each attempt.
"""

from __future__ import annotations

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainway import launchers
from trainway.files import building, write_json
from trainway.runtime import diagnosis, placement, processes
from trainway.runtime.job import (
    ATTEMPT_VARIABLE,
    CANCEL_FILE,
    FORMAT,
    Job,
    JobState,
    attempt_name,
    attempts_in,
    signal_ranks,
)

GRACE_SECONDS = 5
ATTACHED_GRACE_SECONDS = 30
STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# Left over from the shell or an outer launcher, these would pass for this launcher's.
STALE = (*placement.LAUNCHERS[0][1:], "MASTER_ADDR", "MASTER_PORT")


class Runner:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.job = Job.read(folder)
        self.deadline = time.monotonic() + (self.job.seconds or float("inf"))
        self.signals: list[int] = []

    def run(self) -> dict[str, Any]:
        """The outcome of the last attempt."""
        for number in (*STOPPING, signal.SIGUSR1, signal.SIGUSR2):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda number, frame: self.signals.append(number))
        processes.adopt_orphans()
        self.prepare_folders()
        return self.attempt(len(attempts_in(self.folder)) + 1)

    def prepare_folders(self) -> None:
        (self.folder / "output").mkdir(exist_ok=True)
        if self.job.code and self.job.cwd and not os.path.exists(self.job.cwd):
            with building(Path(self.job.cwd)) as scratch:  # a copy, which the program may write in
                shutil.copytree(self.job.code, scratch, dirs_exist_ok=True)

    def attempt(self, number: int) -> dict[str, Any]:
        attempt = self.folder / attempt_name(number)
        start = {"format": FORMAT, "job_id": str(os.getpid()), "host": socket.gethostname()}
        write_json(attempt / "start.json", {**start, "time": time.time()})
        command = launchers.command_for(replace(self.job, attempt=number))
        error = None
        try:
            stopped, code = self.launch(command, attempt)
        except FileNotFoundError:
            state, code, error = JobState.FAILED, 127, diagnosis.no_launcher(command.argv[0])
        else:
            finished = diagnosis.all_succeeded(attempt, self.job.topology.ranks)
            state = stopped or (JobState.SUCCEEDED if finished else JobState.FAILED)
            if state is JobState.FAILED:
                error = diagnosis.diagnose(attempt, code)
            elif state is JobState.TIMEOUT:
                error = diagnosis.out_of_time(self.job.seconds)
            first = diagnosis.first_failure(attempt)
            code = 0 if finished else first["code"] if first else code or 1
        outcome = {"state": state.value, "code": code, "error": error, "time": time.time()}
        write_json(attempt / "exit.json", {"format": FORMAT, **outcome})
        return outcome

    def launch(self, command: launchers.Command, attempt: Path) -> tuple[JobState | None, int]:
        """Why the ranks were stopped, if they were, and the launcher's exit status."""
        inherited = {name: value for name, value in os.environ.items() if name not in STALE}
        launcher = subprocess.Popen(
            command.argv,
            cwd=self.folder,
            env={**command.env, **inherited, ATTEMPT_VARIABLE: str(attempt)},
            start_new_session=True,
            preexec_fn=processes.dies_with_parent(),
        )
        try:
            while launcher.poll() is None:
                if stop := self.reason_to_stop(attempt):
                    self.stop(launcher, attempt, stop[1])
                    return stop[0], -stop[1]
                time.sleep(0.05)
            return None, launcher.returncode
        finally:
            processes.kill_descendants()

    def reason_to_stop(self, attempt: Path) -> tuple[JobState, int] | None:
        while self.signals:
            if (number := self.signals.pop(0)) in STOPPING:
                return JobState.PREEMPTED, number
            signal_ranks(attempt, number)
        if (self.folder / CANCEL_FILE).exists():
            return JobState.CANCELLED, signal.SIGTERM
        return (JobState.TIMEOUT, signal.SIGTERM) if time.monotonic() > self.deadline else None

    def stop(self, launcher: subprocess.Popen[bytes], attempt: Path, number: int) -> None:
        """Give the ranks time to end by themselves; a second Ctrl-C takes it away."""
        signal_ranks(attempt, number)
        grace = ATTACHED_GRACE_SECONDS if self.job.attached else GRACE_SECONDS
        deadline = time.monotonic() + (grace if any(attempt.glob("rank-*.start.json")) else 0)
        while launcher.poll() is None and time.monotonic() < deadline:
            if signal.SIGINT in self.signals:
                break
            time.sleep(0.05)
        if launcher.poll() is None:
            signal_ranks(attempt, signal.SIGKILL)
            launcher.terminate()  # srun and mpiexec then end the ranks on other nodes
            time.sleep(0.3)


if __name__ == "__main__":
    sys.exit(Runner(Path(sys.argv[1]).absolute()).run()["state"] != JobState.SUCCEEDED)
