import itertools
import json
import signal
import subprocess

import pytest

from trainway.runtime import rank_files
from trainway.runtime.events import PUBLISH_VARIABLE
from trainway.runtime.faults import diagnosis, fencing, requeue
from trainway.runtime.faults.node_heartbeat import NodeWatch
from trainway.runtime.job import Job, Topology


def test_an_attempt_is_claimed_once_and_kills_the_ranks_of_an_unfinished_one(tmp_path):
    first, second = tmp_path / "attempts/0001", tmp_path / "attempts/0002"
    assert fencing.claim_attempt(tmp_path, 1) and not fencing.claim_attempt(tmp_path, 1)
    assert not fencing.is_superseded(first)
    assert fencing.claim_attempt(tmp_path, 2) and fencing.is_superseded(first)
    assert (rank_files.signals_in(first), rank_files.signals_in(second)) == ([signal.SIGKILL], [])


def test_an_agent_on_its_own_disk_is_superseded_through_the_mount(tmp_path, monkeypatch):
    monkeypatch.setenv(PUBLISH_VARIABLE, str(tmp_path / "mount"))
    assert fencing.claim_attempt(tmp_path / "own", 1)
    (tmp_path / "mount/attempts/0002").mkdir(parents=True)
    assert fencing.is_superseded(tmp_path / "own/attempts/0001")


RUNNING, DOWN = (0, "RUNNING  0\n", ""), (1, "", "Unable to contact slurm controller")
DISABLED = 1, "", "Requested operation is presently disabled for job 7"
PENDING = 0, "PENDING  1\n", ""


@pytest.mark.parametrize(
    ("scheduler", "answers", "asked"),
    [
        ("slurm", [DOWN, PENDING], "squeue squeue"),
        ("slurm", [(0, "RUNNING  1\n", "")], "squeue"),
        ("slurm", [(1, "", "Invalid job id specified")], "squeue"),
        (
            "slurm",
            [RUNNING, (1, "", "Job is pending execution"), PENDING],
            "squeue scontrol squeue",
        ),
        ("slurm", [RUNNING, DOWN, RUNNING, (0, "", "")], "squeue scontrol squeue scontrol"),
        ("slurm", [RUNNING, DISABLED, RUNNING, (0, "8", "")], "squeue scontrol squeue sbatch"),
        ("pbs", [(0, '{"job_state":"Q"}', "")], "qstat"),
        ("pbs", [(0, '{"job_state":"R"}', ""), (0, "8.pbs", "")], "qstat qsub"),
    ],
)
def test_only_a_job_that_still_holds_its_allocation_asks_for_another(
    scheduler, answers, asked, monkeypatch, tmp_path
):
    commands = []

    def answer(*argv, cwd=None):
        commands.append(argv[0])
        return subprocess.CompletedProcess(argv, *answers[len(commands) - 1])

    monkeypatch.setattr(requeue, "ask_scheduler", answer)
    monkeypatch.setattr(requeue, "RETRY_SECONDS", 0)
    monkeypatch.setattr(requeue, "WAIT_SECONDS", 0)
    assert requeue.requeue(scheduler, "7", tmp_path, lambda: False) is None
    assert commands == asked.split()


@pytest.mark.parametrize(
    ("log", "code", "kind"),
    [
        (
            "srun: error: node2: task 1: Killed\nsrun: error: node1: task 0: Terminated",
            143,
            "killed",
        ),
        ("=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES\n=   EXIT CODE: 9", 9, "killed"),
        (
            "prterun noticed that process rank 1 on node n2 exited on\nsignal 9 (Killed).",
            137,
            "killed",
        ),
        ("", -9, "killed"),
        ("", 75, "preempted"),
        ("srun: error: Unable to confirm allocation for job 7: Unable to contact", 1, "transport"),
        (
            "srun: error: Node failure on node2\nsrun: error: node1: task 0: Killed",
            137,
            "node-lost",
        ),
        (
            "No module named torch\nsrun: error: node2: task 1: Exited with exit code 1\n"
            "srun: error: node1: task 0: Terminated",
            143,
            "missing-package",
        ),
        ("srun: error: Unable to create step for job 7: More processors requested", 1, "launcher"),
    ],
)
def test_a_launcher_that_was_killed_has_not_failed(tmp_path, log, code, kind):
    (attempt := tmp_path / "attempts/0001").mkdir(parents=True)
    (attempt / "start.json").write_text(json.dumps({"log_offset": 0}))
    (tmp_path / "runner.log").write_text(log + "\n")
    found = diagnosis.blame_lost_node(attempt, diagnosis.diagnose(attempt, code, on_cluster=True))
    assert (found["kind"], found.get("nodes")) == (kind, ["node2"] if kind == "node-lost" else None)


def test_a_node_is_lost_once_its_heartbeat_stops_before_its_ranks_end(tmp_path):
    job = Job(
        "r",
        "train",
        "",
        "",
        "",
        [],
        Topology(5),
        scheduler="slurm",
        options={"heartbeat_seconds": 80},
    )
    rank_files.prepare(attempt := tmp_path / "attempts/0001", 5)
    clock = itertools.count(step=5000)  # However long the runner stalls, it is one look.
    watch, found = NodeWatch(job, attempt, lambda: next(clock)), []
    (rank_files.node_folder(attempt, 3) / "rank-3.exit.json").touch()
    for look in range(41):
        for node, beat in ((0, look), (1, look), (2, 0), (3, 0)):  # The last never begins.
            (rank_files.node_folder(attempt, node) / "node.txt").write_text(f"n{node} {beat}")
        found.append(watch.silent_nodes())
    assert found == [[]] * 8 + [["n2"]] * 32 + [["its node of rank 4"]]


def test_a_runner_that_was_cut_off_puts_its_jobs_start_off_until_it_is_killed(monkeypatch):
    commands = []

    def answer(*argv):
        commands.append(" ".join(argv))
        return subprocess.CompletedProcess(argv, *PENDING)

    monkeypatch.setattr(requeue, "ask_scheduler", answer)
    monkeypatch.setattr(requeue, "POSTPONE_SECONDS", 0)
    requeue.wait_for_cleanup("7", lambda: len(commands) > 2)
    assert commands[1:] == ["scontrol update JobId=7 StartTime=now+0"] * 2
