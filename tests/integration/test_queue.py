"""Runs and accounts that take turns on this machine. Its GPUs are pretended."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from tests.support import clusters
from tests.support.accounts import as_stranger
from tests.support.errors import raises
from tests.support.gpus import PretendGpus, uuid_of
from tests.support.holders import Holder
from tests.support.processes import command, wait_for
from tests.support.runs import drive, run_stages
from tests.support.specs import project
from trainway.environments import snapshots
from trainway.pipeline.start import open_run
from trainway.runs.tracking import Tracking
from trainway.runtime.job import Job, Topology
from trainway.runtime.reservations import gpus
from trainway.runtime.reservations.tickets import FOLDER_VARIABLE, Ticket, read_tickets
from trainway.targets.free_gpus import take_free_gpus, unreserved_devices
from trainway.targets.local import this_machine
from trainway.targets.machine import MachineProfile

CUDA = "compute.device=cuda"


@pytest.fixture
def open_folder():
    """A folder that another account can reach."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        yield Path(folder)


@pytest.fixture
def four_gpus(open_folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{open_folder}/bin:{os.environ['PATH']}")
    monkeypatch.setenv(FOLDER_VARIABLE, str(open_folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return PretendGpus(open_folder / "bin", 4)


def test_runs_of_several_homes_start_by_priority_and_then_by_arrival(
    home, new_home, four_gpus, capsys
):
    four_gpus.use({3: (4242, 300)})
    first = Holder(home, "first", CUDA, "compute.processes_per_node=1")
    assert first.began()["CUDA_VISIBLE_DEVICES"] == "0"
    auto = Holder(new_home(), "auto", CUDA)
    seen = auto.began()
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["NPROC_PER_NODE"]) == ("1,2", "2")
    large = Holder(home, "large", CUDA, "compute.processes_per_node=3")
    large.queued("first holds GPU 0.", "auto holds GPUs 1, 2.", "GPU 3 (process 4242)")
    small = Holder(home, "small", CUDA, "compute.processes_per_node=1")
    small.queued("large is before it")
    urgent = Holder(home, "urgent", CUDA, "compute.processes_per_node=2", "compute.priority=1")
    urgent.queued()

    (machine,) = command(capsys, "queue")
    assert [(job["name"], job["state"], job["gpus"], job["run_id"]) for job in machine["jobs"]] == [
        ("first", "running", 1, first.run.id),
        ("auto", "running", 2, None),
        ("urgent", "waiting", 2, urgent.run.id),
        ("large", "waiting", 3, large.run.id),
        ("small", "waiting", 1, small.run.id),
    ]
    assert "Another program uses GPU 3" in command(capsys, "queue", as_json=False)

    record = auto.end()
    assert record.compute.processes_per_node == 2
    assert Tracking(auto.run).logged().data.params["used.processes_per_node"] == "2"
    assert urgent.began()["CUDA_VISIBLE_DEVICES"] == "1,2"
    urgent.end()
    large.queued("it needs 3 GPUs. ", "first holds GPU 0. Other programs")
    assert not small.hosts  # though two GPUs are idle
    first.end()
    assert large.began()["CUDA_VISIBLE_DEVICES"] == "0,1,2"
    four_gpus.use()
    assert small.began()["CUDA_VISIBLE_DEVICES"] == "3"
    assert (large.end().status, small.end().status, read_tickets()) == (
        "succeeded",
        "succeeded",
        [],
    )


def test_cores_and_memory_are_reserved_only_where_the_spec_gives_a_number(home):
    machine = this_machine("cpu")
    memory = f"compute.memory={machine.memory // 2**20}M"
    whole = Holder(home, "whole", f"compute.threads={machine.cores}", memory)
    whole.began()
    cores, more = (
        Holder(home, "cores", "compute.threads=1"),
        Holder(home, "more", "compute.memory=1G"),
    )
    cores.queued("it needs 1 core.")
    more.queued("it needs 1G of memory.")
    plain = Holder(home, "plain")
    assert plain.began()["OMP_NUM_THREADS"] == str(machine.cores)
    more.run.cancellation.request()
    with raises("run.cancelled"):
        more.ending.result(60)
    assert [one.name for one in read_tickets()] == ["whole", "cores", "plain"]
    assert [one.end().status for one in (plain, whole, cores)] == ["succeeded"] * 3
    assert not more.hosts


def job_of_stranger(home, folder, program):
    """Start a real job on two GPUs as the account `nobody`, and return its runner."""
    as_stranger("true")
    shutil.copytree(
        snapshots.take_snapshot(home, snapshots.library_files()), library := folder / "library"
    )
    library.chmod(0o755)
    (work := folder / "job").mkdir()
    asked = dict.fromkeys(
        ("reserves_cores", "takes_fewer_gpus", "takes_all_visible", "shares_gpus", "hands_over"),
        False,
    )
    options = {"gpus": 2, "reservation": asked | {"name": "theirs", "priority": 5, "callers": []}}
    python, other = "/usr/bin/python3", pwd.getpwnam("nobody")
    job = Job(
        "secret-id",
        "train",
        str(work),
        python,
        str(library),
        [python, "-c", program],
        Topology(device="cuda"),
    )
    (work / "job.json").write_text(replace(job, launcher="none", options=options).to_json())
    os.chown(work, other.pw_uid, other.pw_gid)
    env = {"PYTHONPATH": str(library), "PATH": f"{folder}/bin", FOLDER_VARIABLE: str(folder)}
    argv = [python, "-m", "trainway.runtime.runner", work]
    return subprocess.Popen(
        argv, cwd=work, env=env, user=other.pw_uid, group=other.pw_gid, extra_groups=[], umask=0o077
    )


def test_another_accounts_reservation_holds_until_its_process_dies(
    home, four_gpus, open_folder, capsys
):
    with job_of_stranger(home, open_folder, "import time; time.sleep(600)") as theirs:
        try:
            wait_for((open_folder / "job/attempts/0001/rank-0.log").exists, 60)
            mine = Holder(home, "mine", CUDA, "compute.processes_per_node=4")
            mine.queued("nobody's theirs holds GPUs 0, 1.")
            shown, _ = command(capsys, "queue")[0]["jobs"]
            assert shown | {"seconds": 0} == {
                "user": "nobody",
                "name": "theirs",
                "state": "running",
                "run_id": None,
                "seconds": 0,
                "gpus": 2,
                "gpu_ids": ["0", "1"],
                "cores": 0,
                "megabytes": 0,
                "size": "GPUs 0, 1",
            }
            files = [open_folder / one.file for one in read_tickets()]
            assert not any(
                word in file.read_text()
                for file in files
                for word in ("secret-id", mine.run.id, "/")
            )
            before = files[1].read_text()
            assert as_stranger(
                "sh", "-c", 'rm -f "$0" || echo >>"$0" || mv "$0" "$0.x"', files[1]
            ).returncode
            assert files[1].read_text() == before
        finally:
            theirs.send_signal(signal.SIGKILL)
    assert mine.began()["CUDA_VISIBLE_DEVICES"] == "0,1,2,3"
    assert mine.end().status == "succeeded"


def test_nothing_that_another_account_leaves_in_the_queue_is_followed(
    four_gpus, open_folder, tmp_path
):
    private = tmp_path / "private"
    private.write_text(
        line := json.dumps(asdict(Ticket("private", "a", gpu_ids=["0"], state="kept"))) + "\n"
    )
    script = 'cd "$0" && p=trainway-queue.machine && ln -s "$1" $p.link && mkfifo $p.pipe && mkdir $p.folder'
    script += ' && truncate -s 1T $p.huge && echo "[[[" >$p.broken && printf %s "$2" >$p.real'
    assert not as_stranger(
        "sh", "-c", script, open_folder, private, line.replace("private", "real")
    ).returncode
    (hard := open_folder / "private").write_text(line)
    os.link(hard, open_folder / "trainway-queue.machine.hard")
    names = sorted(os.listdir(open_folder))
    assert [(one.user, one.name) for one in read_tickets()] == [("nobody", "real")]
    for name in names:
        os.utime(open_folder / name, (0, 0), follow_symlinks=False)
    assert read_tickets() == []
    assert (sorted(os.listdir(open_folder)), private.read_text()) == (names, line)


CONTENDER = """
import os, sys, time
from trainway.runtime.reservations import reservation, tickets
reservation.POLL_SECONDS = 0.001
for turn in range(25):
    count = 1 + turn % 2
    wanted = tickets.Ticket("a", f"r{os.getpid()}", turn % 3, gpus=count, min_gpus=count, gpu_ids=["0", "1", "2"])
    place = reservation.Reservation(wanted, shares_gpus=True)
    place.wait(bool)
    assert len(place.ticket.gpu_ids) == count
    for gpu in place.ticket.gpu_ids:
        os.mkdir(gpu)
    time.sleep(0.002)
    for gpu in place.ticket.gpu_ids:
        os.rmdir(gpu)
    place.close()
"""


def test_processes_that_race_never_hold_one_gpu_together():
    contenders = [subprocess.Popen([sys.executable, "-c", CONTENDER]) for _ in range(6)]
    assert [one.wait(120) for one in contenders] == [0] * 6


def test_what_counts_as_another_program(four_gpus, monkeypatch):
    with subprocess.Popen(
        [sys.executable, "-c", "input()", "training.programs.serve"],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as server:
        wait_for(lambda: b"input()" in Path(f"/proc/{server.pid}/cmdline").read_bytes())
        four_gpus.use({0: (server.pid, 9000), 1: (7, 9000), 2: (8, 200)}, {3: 9000}, displays=[2])
        assert gpus.gpus_in_use([7]) == {"3": "9004 MB of its memory"}
    assert list(gpus.gpus_in_use()) == ["0", "1", "3"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"3, {uuid_of(1)[:12]}")
    assert gpus.visible_ids("cuda") == ["3", "1"]


def test_a_short_command_takes_free_gpus_or_the_cpu_and_never_waits(four_gpus):
    machine, profile = this_machine("cuda"), MachineProfile(kind="local", max_gpus=3)
    with take_free_gpus(profile, machine, "a", sys.executable) as (first, variables):
        assert (first.devices, variables["CUDA_VISIBLE_DEVICES"]) == (3, "0,1,2")
        assert unreserved_devices(machine) == ["cuda:3"]
        with take_free_gpus(profile, machine, "b", sys.executable) as (second, variables):
            assert (second.devices, variables["CUDA_VISIBLE_DEVICES"]) == (1, "3")
            assert unreserved_devices(machine) == ["cpu"]
            with take_free_gpus(profile, machine, "c", sys.executable) as (third, variables):
                assert (third.device, variables, len(read_tickets())) == ("cpu", {}, 2)
    assert read_tickets() == []


SHOWS_GPUS = """
import os, pathlib, sys, time
gpus = os.environ["CUDA_VISIBLE_DEVICES"]
os.mkdir(f"{sys.argv[1]}/busy-{gpus}")
time.sleep(0.5)
os.rename(f"{sys.argv[1]}/busy-{gpus}", f"{sys.argv[1]}/had-{gpus}-{sys.argv[2]}")
pathlib.Path("metrics.json").write_text('{"accuracy": 1}')
"""


def showing_gpus(tmp_path, **more):
    script = {"command": f"python train.py {tmp_path} {{n}}", "params": {"n": 0}}
    return project(tmp_path / "code", SHOWS_GPUS, script=script, **more)


def test_a_sweeps_trials_share_the_gpus_that_are_free(home, four_gpus, tmp_path):
    four_gpus.use({0: (7, 9000), 1: (7, 9000), 2: (7, 9000)})
    sweep = {"space": {"script.params.n": [1, 2]}, "metric": "accuracy", "parallel": 2}
    spec = showing_gpus(tmp_path, sweep=sweep, compute={"device": "cuda"})
    drive(open_run(home, str(spec), None, [], flow="sweep"))
    assert sorted(path.name for path in tmp_path.glob("had-*")) == ["had-3-1", "had-3-2"]


def test_a_spec_may_name_its_gpus_and_a_profile_may_share_them(home, four_gpus, tmp_path):
    four_gpus.use({2: (7, 9000)})
    spec = showing_gpus(tmp_path, env={"CUDA_VISIBLE_DEVICES": "2,3"})
    site = clusters.profile(kind="local", share_gpus=True)
    run_stages(home, spec, [CUDA, "compute.processes_per_node=1"], site)
    assert [path.name for path in tmp_path.glob("had-*")] == ["had-2,3-0"]


INNER = """
import sys
from trainway.runtime.reservations import gpus, reservation, survey, tickets
found = survey.survey()
wanted = tickets.Ticket("inner", "a", cores=9, gpus=4, min_gpus=1, gpu_ids=gpus.visible_ids("cuda"))
place = reservation.Reservation(wanted)
open(sys.argv[1], "w").write(str([found.cores, found.tickets, place.claim(), place.ticket.gpu_ids]))
"""


def test_a_run_inside_another_has_just_that_ones_part(home, four_gpus, tmp_path):
    four_gpus.use({0: (7, 9000)})
    spec = project(tmp_path / "code", INNER, script={"command": f"python train.py {tmp_path}/seen"})
    run_stages(home, spec, [CUDA, "compute.processes_per_node=1", "compute.threads=1"])
    assert (tmp_path / "seen").read_text() == "[1, [], True, ['1']]"
