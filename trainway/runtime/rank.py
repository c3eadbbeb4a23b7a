"""What a launcher starts for each rank.

It runs the job's program, keeps its output apart from the other ranks', and records how and when
it ended. So a failure is traced to its rank in the same way under every launcher.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from trainway.files import write_json
from trainway.runtime import processes
from trainway.runtime.job import ATTEMPT_VARIABLE, Job

FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
NOT_FOUND = 127


def main() -> int:
    attempt = Path(os.environ[ATTEMPT_VARIABLE])
    job = Job.read(attempt.parents[1])
    rank = int(os.environ["RANK"])
    report: dict[str, object] = {"rank": rank, "host": socket.gethostname()}
    write_json(attempt / f"rank-{rank}.start.json", report, durable=False)
    processes.adopt_orphans()
    with (attempt / f"rank-{rank}.log").open("ab", buffering=0) as log:
        try:
            program = subprocess.Popen(
                job.program,
                stdout=log,
                stderr=log,
                start_new_session=True,  # so that a signal to our group arrives once, through us
                preexec_fn=processes.dies_with_parent(),
            )
        except OSError as error:
            log.write(f"Cannot run {job.program[0]}: {error.strerror}\n".encode())
            report["code"] = code = NOT_FOUND
        else:
            report["code"] = code = _wait(program, report)
    write_json(attempt / f"rank-{rank}.exit.json", {**report, "time": time.time()}, durable=False)
    processes.kill_descendants()
    return code if code >= 0 else 128 - code


def _wait(program: subprocess.Popen[bytes], report: dict[str, object]) -> int:
    def forward(number: int, frame: object) -> None:
        report["told_to_stop"] = True
        processes.send(-program.pid, number)

    for number in FORWARDED:
        signal.signal(number, forward)
    launcher = os.getppid()
    while True:
        try:
            return program.wait(timeout=0.2)
        except subprocess.TimeoutExpired:
            if os.getppid() != launcher:
                forward(signal.SIGKILL, None)


if __name__ == "__main__":
    sys.exit(main())
