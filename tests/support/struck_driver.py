"""Drives a run, and brings one fault upon it: `python -m … HOME RUN REPORT [STAGE DELAY FAULT]`.

The fault comes DELAY seconds into STAGE, or as the stage's work ends if that is sooner. It is a full
disk, or a SIGKILL for the driver or for one of the job's processes. REPORT is told what was hit.
"""

import json
import os
import random
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.damage import fill
from tests.support.faults import role_of, step_saved
from tests.support.runs import stages_of_train
from trainway.core.home import Home
from trainway.pipeline.lifecycle import drive_with_tracking
from trainway.pipeline.resume import prepare_to_resume
from trainway.runs.run import Run


def job_processes(run):
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.cwd().startswith(str(run.folder)):
                found.append((role_of(process).split()[0], process))
    return found


def strike(run, stage, fault, report, once):
    with once:
        if report.exists():
            return
        victim, process = "driver", psutil.Process()
        if fault == "job" and (candidates := job_processes(run)):
            victim, process = random.choice(candidates)
        hit = {"victim": "disk" if fault == "disk" else victim, "saved_step": step_saved(run)}
        report.write_text(json.dumps(hit | {"stage": stage}))
        if fault == "disk":
            fill(run.home.root.parent)
        else:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)


def main(home, run_id, report, stage=None, delay=None, fault=None):
    run = Run(Home.open(Path(home)), run_id)
    if not stage and run.read().status != "pending":
        prepare_to_resume(run, [])
    blow = run, stage, fault, Path(report), threading.Lock()
    finish_stage = run.store.finish_stage

    def finish_after_the_blow(name, result):
        if name == stage:
            strike(*blow)
        finish_stage(name, result)

    run.store.finish_stage = finish_after_the_blow
    with drive_with_tracking(run):
        for name in stages_of_train(run):
            if name == stage:
                (timer := threading.Timer(float(delay), strike, blow)).daemon = True
                timer.start()


if __name__ == "__main__":
    main(*sys.argv[1:])
