"""One run on separate hosts, the faults that strike it, and what came of them.

`python -m … HOME SPEC OVERRIDE...` is its driver, which resumes the home's run if it has one.
"""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from safetensors.numpy import load_file

from tests.support.paths import ROOT
from tests.support.runs import drive, model_files, run_stages
from trainway.core.home import Home
from trainway.pipeline.resume import prepare_to_resume
from trainway.pipeline.start import open_run
from trainway.runs.run import Run
from trainway.runtime import processes

# Without batch norm and dropout, fewer nodes change the weights only by rounding.
CODE = """
import os, time, trainway
from torch import nn

class Net(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(288, num_classes))

class Journal(trainway.Callback):
    def on_step_end(self, trainer):
        if not (journal := os.environ.get("JOURNAL")):
            return
        if trainer.world.is_main:
            with open(journal, "a") as file:
                print(time.time(), os.environ["TRAINWAY_ATTEMPT_DIR"][-4:], trainer.step, file=file)
        elif os.path.exists(journal + ".raise"):
            raise ValueError("a mistake on rank 1")
        time.sleep(float(os.environ["PAUSE"]))
"""
SPEC = {
    "name": "tiny",
    "data": {"source": "builtin://digits"},
    "model": {"name": "tiny:Net"},
    "train": {"epochs": 3, "batch_size": 64, "image_size": 8, "optimizer": "sgd", "lr": 0.01}
    | {"augment": False, "checkpoint_steps": 4, "callbacks": ["tiny:Journal"]},
    "compute": {"threads": 1},
}
HEARTBEAT_SECONDS, HANG_SECONDS = 20, 60


def write_project(folder):
    folder.mkdir(exist_ok=True)
    (folder / "tiny.py").write_text(CODE)
    (folder / "tiny.yaml").write_text(json.dumps(SPEC))
    return folder / "tiny.yaml"


def weights_of(home):
    return load_file(model_files(home, "tiny/1")["weights.safetensors"])


def undisturbed_weights(home, spec, ranks=2, overrides=()):
    run_stages(home, spec, [f"compute.processes_per_node={ranks}", *overrides])
    return weights_of(home)


def distance(one, other):
    return max(float(abs(one[name] - other[name]).max()) for name in one)


@dataclass
class Fault:
    """A method of `Hosts`, or `kill_driver`, or `raise_on_rank_1`, with when it strikes and for how long."""

    verb: str
    host: str
    is_due: Callable[["Trial"], bool]
    seconds: float = 0
    began: float | None = None
    end: Callable[[], object] | None = field(default=None, repr=False)


def at_step(step):
    return lambda trial: any(reached >= step for _, _, reached in trial.steps())


def into_stage(stage, seconds):
    return lambda trial: time.time() >= trial.stage_began.get(stage, float("inf")) + seconds


class Trial:
    def __init__(self, hosts, home, spec, overrides=(), pause=0.2, heartbeat=HEARTBEAT_SECONDS):
        self.hosts, self.home, self.spec = hosts, home, spec
        self.journal, self.output = home.root.parent / "journal", home.root.parent / "driver.log"
        self.journal.touch()
        site = {"kind": "slurm", "storage": str(hosts.storage), "mpi": "pmi2"}
        site |= {"heartbeat_timeout": f"{heartbeat}s"}
        (profile := home.root.parent / "site.yaml").write_text(json.dumps(site))
        self.overrides = [f"compute.target={profile}", "compute.nodes=2"]
        self.overrides += ["compute.processes_per_node=1", f"compute.hang_timeout={HANG_SECONDS}s"]
        self.overrides += [f"env.JOURNAL={self.journal}", f"env.PAUSE={pause}", *overrides]
        self.stage_began, self.drained = {}, []
        self.queues = []  # each second's time, and the states of the training jobs

    @property
    def run(self):
        return run_in(self.home)

    def steps(self):
        """The time, attempt and number of each step so far."""
        lines = self.journal.read_text().split("\n")[:-1]
        return [(float(at), int(n), int(step)) for at, n, step in map(str.split, lines)]

    def _start_driver(self):
        argv = [sys.executable, "-m", __spec__.name, self.home.root, self.spec, *self.overrides]
        with self.output.open("a") as log:
            self.driver = subprocess.Popen(
                self.hosts.on_login(*argv),
                env=self.hosts.env | {"PYTHONPATH": str(ROOT)},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill_driver(self, host):
        if not self.run:
            return None
        processes.send(-self.driver.pid, signal.SIGKILL)
        self.driver.wait()
        self.driver = None
        return self._start_driver

    def raise_on_rank_1(self, host):
        Path(f"{self.journal}.raise").touch()
        return lambda: None

    def cancel(self, host):
        self.run.cancellation.request()
        return lambda: None

    def carry_out(self, *faults, seconds=600):
        """Drive the run through the faults, and return its record. It must end in time, by itself."""
        deadline = time.time() + seconds
        self._start_driver()
        while not self.driver or self.driver.poll() is None:
            assert time.time() < deadline, f"It does not end.\n{self.account()}"
            self._observe()
            for fault in faults:
                if not fault.began and fault.is_due(self):
                    strike = getattr(self, fault.verb, None) or getattr(self.hosts, fault.verb)
                    at, fault.end = time.time(), strike(fault.host)
                    fault.began = at if fault.end else None
                elif fault.end and time.time() > fault.began + fault.seconds:
                    fault.end()
                    fault.end = None
            time.sleep(0.2)
        assert self.run, self.output.read_text()
        return self.run.read()

    def _observe(self):
        if self.run:
            for name, stage in self.run.read().stages.items():
                if stage.state != "pending":
                    self.stage_began.setdefault(name, time.time())
        if not self.queues or time.time() > self.queues[-1][0] + 1:
            states = [state for name, state in self.hosts.queue() if ".train." in name]
            self.queues.append((time.time(), states))
            if not len(self.queues) % 10:
                self.drained += self.hosts.resume_drained_nodes()

    def records(self, name):
        """The training attempts' `start` or `exit` records, by their numbers."""
        files = self.hosts.storage.glob(f"runs/*/train/attempts/*/{name}.json")
        return {int(file.parent.name): json.loads(file.read_text()) for file in files}

    def most_jobs(self):
        return max(len(states) for _, states in self.queues)

    def overlap(self):
        """The most seconds for which an attempt has trained after a later one had started."""
        starts = self.records("start")
        late = (at - starts[n + 1]["time"] for at, n, _ in self.steps() if n + 1 in starts)
        return max([0, *late])

    def seconds_to_notice(self, fault):
        """From a fault until the attempt that it struck was given up, if it was."""
        starts, exits = self.records("start"), self.records("exit")
        struck = max((n for n in starts if starts[n]["time"] < fault.began), default=None)
        ended = exits.get(struck, {"time": float("inf"), "state": "lost"})
        if not struck or ended["state"] == "succeeded" or ended["time"] < fault.began:
            return None
        stopped = (at for at, states in self.queues if at > fault.began and states != ["RUNNING"])
        return min([ended["time"], *stopped]) - fault.began

    def account(self):
        """The ends of all logs, for a failure's message."""
        logs = [self.output, *self.home.root.glob("runs/*/*.log")]
        logs += sorted(self.hosts.storage.glob("*/*/**/runner.log"))
        return "\n".join(f"--- {log}\n{log.read_text()[-2500:]}" for log in logs)


def run_in(home):
    return next((Run(home, file.parent.name) for file in home.root.glob("runs/*/run.json")), None)


def main(home, spec, *overrides):
    home = Home.open(Path(home))
    if run := run_in(home):
        prepare_to_resume(run, [])
    drive(run or open_run(home, spec, None, overrides))


if __name__ == "__main__":
    main(*sys.argv[1:])
