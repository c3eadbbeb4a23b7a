"""What a job does about each kind of failure, and what it says. The ranks are real."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import wait_for
from tests.support.runs import driven_beside
from tests.support.specs import project
from trainway.core.files import read_json
from trainway.pipeline.start import open_run
from trainway.runtime.job import Job, Topology, attempts_in
from trainway.targets.local import LOOPBACK_ONLY
from trainway.targets.shell import start_runner

PRELUDE = """
import os, pathlib, signal, sys, time
rank, attempt = int(os.environ["RANK"]), int(os.environ["TRAINWAY_ATTEMPT_DIR"][-4:])
def progress():
    folder = pathlib.Path(f"checkpoints/{attempt}-step-{attempt}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "complete.json").touch()
"""


def outcomes(program, ranks=2, launcher="mpiexec", **fields):
    folder, argv = str(Path.cwd()), [sys.executable, "-c", PRELUDE + program]
    fields = {"max_restarts": 2, "env": LOOPBACK_ONLY} | fields
    job = Job(
        "run", "train", folder, sys.executable, "", argv, Topology(1, ranks), launcher, **fields
    )
    Path("job.json").write_text(job.to_json())
    with open("runner.log", "ab") as log:
        subprocess.run(
            ["sh", "-c", "\n".join(start_runner(job))], stdout=log, stderr=log, timeout=300
        )
    return [read_json(attempt / "exit.json") for attempt in attempts_in(Path())]


@pytest.mark.parametrize(
    ("fault", "kind", "words", "attempts"),
    [
        ("[][0]", "exception", "IndexError: list index", 1),
        ("next(iter([]))", "exception", "StopIteration", 1),
        (
            "raise ConnectionResetError('Connection reset by peer')",
            "exception",
            "ConnectionResetError",
            1,
        ),
        (
            "print('ImportError: survived', flush=True); os.kill(os.getpid(), 9)",
            "killed",
            "SIGKILL",
            3,
        ),
        ("import absent", "missing-package", "No module named 'absent'", 1),
        ("bytearray(2**50)", "host-memory", "out of memory: MemoryError", 1),
        ("os.kill(os.getpid(), 9)", "killed", "SIGKILL. 3 attempts in a row", 3),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "killed", "SIGSEGV", 3),
    ],
)
def test_the_rank_and_the_cause_are_named_and_only_what_may_pass_is_retried(
    fault, kind, words, attempts
):
    ends = outcomes(f"if rank == 1: {fault}\ntime.sleep(600)")
    error = ends[-1]["error"]
    assert (len(ends), error["rank"], error["kind"]) == (attempts, 1, kind)
    assert words in error["cause"]


def test_a_rank_that_lost_its_connection_is_not_blamed_for_ending_first():
    (end,) = outcomes(
        """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if rank == 0:
    while not os.path.exists("broken"): time.sleep(0.01)
    raise RuntimeError("Connection closed by peer [127.0.0.1]:1")
print("ValueError: bad shape", flush=True)
pathlib.Path("broken").touch()
while not os.path.exists("attempts/0001/rank-0.exit.json"): time.sleep(0.01)
os._exit(1)
"""
    )
    assert (end["error"]["rank"], end["error"]["cause"]) == (1, "ValueError: bad shape")


def test_a_script_that_answers_sigterm_with_status_0_has_not_finished():
    program = """
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
if attempt == 1: os.kill(os.getppid(), signal.SIGTERM); time.sleep(600)
"""
    assert [end["state"] for end in outcomes(program, 1, "none")] == ["preempted", "succeeded"]


def test_a_job_stops_when_its_attempts_have_used_its_budget():
    program = "if attempt == 1: os.kill(os.getpid(), 9)\ntime.sleep(600)"
    ends = outcomes(program, 1, "none", budget_seconds=3)
    assert [(end["error"]["kind"], end["restarts"]) for end in ends] == [
        ("killed", True),
        ("cost", False),
    ]


def test_progress_resets_the_limit():
    ends = outcomes("if attempt < 6: progress(); os.kill(os.getpid(), 9)", 1, "none")
    assert [end["state"] for end in ends] == ["failed"] * 5 + ["succeeded"]


def test_the_time_limit_restarts_only_a_job_that_gets_further():
    ends = outcomes("if attempt < 2: progress()\ntime.sleep(600)", 1, "none", seconds=3)
    assert [(end["state"], end["restarts"]) for end in ends] == [
        ("timeout", True),
        ("timeout", False),
    ]
    assert "time limit of 3 seconds" in ends[-1]["error"]["cause"]


TRAINING = """
import torch, trainway
world = trainway.setup()
model = torch.nn.Linear(300, 300)
wrapped, history = trainway.wrap(model), trainway.History(report=False)
def steps(count):
    for _ in range(count):
        wrapped(torch.ones(2, 300)).sum().backward()
        history.log({"loss": 1})
def stuck_here():
    time.sleep(600)
steps(3)
"""


@pytest.mark.release
def test_a_hang_is_traced_to_its_rank_and_a_long_evaluation_is_none():
    hung, ended = outcomes(
        TRAINING
        + """
if attempt == 1:
    checkpoint = trainway.Checkpoint(model=wrapped)
    if rank == 1: stuck_here()
    checkpoint.save()
    checkpoint.wait()
until = time.monotonic() + 12
while attempt == 2 and rank == 0 and time.monotonic() < until:
    torch.nn.Sequential(model, torch.nn.Tanh())(torch.ones(300, 300))
steps(3)
trainway.cleanup()
""",
        hang_seconds=9,
    )
    assert (hung["error"]["kind"], hung["error"]["rank"]) == ("hang", 1)
    assert "in stuck_here" in Path("attempts/0001/rank-1.stack.txt").read_text()
    assert any("stuck_here" in line for line in hung["error"]["log"])
    assert ended["state"] == "succeeded"


@pytest.mark.release
def test_a_frozen_rank_is_named_a_slow_one_draws_a_warning_and_compiling_is_no_hang():
    hung, ended = outcomes(
        TRAINING
        + """
if attempt == 1 and rank == 0: os.kill(os.getpid(), signal.SIGSTOP)
steps(1)
with trainway.busy():
    import ctypes, torch._dynamo
    ctypes.PyDLL(None).sleep(12)  # it holds Python's lock
torch.compile(lambda x: x + 1, backend=lambda graph, inputs: time.sleep(12) or graph)(torch.ones(1))
while not world.broadcast(any(pathlib.Path("attempts").glob("*/warning-*"))):
    time.sleep(0.1 * rank)
    steps(1)
trainway.cleanup()
""",
        hang_seconds=9,
        seconds=200,
    )
    assert (hung["error"]["kind"], hung["error"]["rank"], ended["state"]) == (
        "hang",
        0,
        "succeeded",
    )
    (warning,) = Path("attempts").glob("*/warning-*")
    assert read_json(warning)["text"].startswith("Rank 1 on")


@pytest.mark.release
def test_a_rendezvous_that_fails_is_explained():
    unreachable = {"rendezvous_endpoint": "127.0.0.1:1"}
    arguments = ["--rdzv-conf=is_host=false,read_timeout=1"]
    (end,) = outcomes(
        "", 2, "torchrun", options=unreachable, launcher_args=arguments, max_restarts=0
    )
    assert end["error"]["cause"].startswith("The rendezvous of the ranks failed")


LAST_STEP = """
import time, torch, trainway
trainway.setup()
checkpoint = trainway.Checkpoint(model=torch.nn.Linear(1, 1))
checkpoint.step()
while not checkpoint._told_to_stop:
    time.sleep(0.05)
checkpoint.finish()
"""


def test_a_job_that_finishes_as_it_is_told_to_stop_has_succeeded(home, tmp_path):
    run = open_run(home, str(project(tmp_path / "code", LAST_STEP)))
    ending, attempt = driven_beside(run), run.folder / "train/attempts/0001"
    wait_for(lambda: ending.done() or (attempt / "rank-0.saver.json").exists())
    os.kill(int(json.loads((attempt / "start.json").read_text())["job_id"]), signal.SIGTERM)
    assert [attempt.state for attempt in ending.result(200).attempts] == ["succeeded"]
