"""What surviving costs: the time to recover from a kill, and the time blocked on checkpoints."""

from __future__ import annotations

import os
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import Any

from tests.support import faults
from tests.support.paths import BIN
from tests.support.runs import driven_beside, run_stages
from trainway.core.home import Home
from trainway.pipeline.start import open_run
from trainway.runs import driver
from trainway.runs.job_files import JobFiles


def bare_start() -> float:
    command = [BIN / "torchrun", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", Path(__file__).with_name("bare_start.py")]
    started, env = time.time(), os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return float(subprocess.check_output(command, env=env)) - started


def recovery(home: Home) -> float:
    """From the kill of a rank to the end of the next attempt's first step."""
    run = open_run(home, "digits", None, ["train.epochs=1000", "compute.processes_per_node=2"])
    ending = driven_beside(run)
    faults.after_a_new_checkpoint(run, 1)
    victim = faults.process_of(run, "rank 1")
    killed = time.time()
    victim.kill()
    faults.after_a_new_checkpoint(run, 2)
    driver.cancel(run)
    ending.exception()
    events = list(JobFiles(run.target.storage, str(run.folder / "train")).events())
    return next(e["time"] for e in events if (e["attempt"], e["kind"]) == (2, "metrics")) - killed


def blocked(home: Home, spec: str, *overrides: str) -> dict[str, float]:
    seconds = run_stages(home, spec, overrides).read().seconds
    return seconds | {"blocked_share": round(seconds["checkpoints"] / seconds["training"], 4)}


def measure(home: Home, repeats: int, mnist: str | None) -> dict[str, Any]:
    bare, recovered = zip(*((bare_start(), recovery(home)) for _ in range(repeats)), strict=True)
    return {
        "bare_start_seconds": sorted(round(seconds, 2) for seconds in bare),
        "recovery_seconds": sorted(round(seconds, 2) for seconds in recovered),
        "recovery_ratio": round(median(recovered) / median(bare), 2),
        "digits": blocked(home, "digits", "train.epochs=100", "compute.processes_per_node=2"),
        "mnist": mnist and blocked(home, "mnist", f"data.source={mnist}"),
    }
