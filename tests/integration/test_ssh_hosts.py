"""The target `kind: ssh`, on two hosts with their own networks and sshd. Their GPUs are pretended."""

import time
from pathlib import Path

import pytest

from tests.support import clusters, faults
from tests.support.data import write_wheel
from tests.support.errors import raises
from tests.support.gpus import PretendGpus
from tests.support.holders import Holder
from tests.support.paths import ROOT
from tests.support.processes import command, wait_for
from tests.support.runs import drive, driven_beside, predicted_on, run_stages, submit_and_leave
from tests.support.specs import SLOWED, project, small
from tests.support.ssh_hosts import BOXES
from trainway.pipeline.resume import prepare_to_resume
from trainway.pipeline.start import open_run
from trainway.runtime import checkpoint_files
from trainway.targets.kinds import load_profile
from trainway.targets.remote.ssh import connection_to
from trainway.targets.ssh.settings import destination_of

pytestmark = pytest.mark.system
CUDA, TWO_NODES = "compute.device=cuda", ["compute.nodes=2", "compute.processes_per_node=1"]


def site(boxes, hosts=BOXES, **more):
    name = f"{'-'.join(hosts)}.yaml"
    return clusters.profile(name, **boxes.profile(Path("storage").absolute(), hosts) | more)


def jobs_on(capsys, profile):
    hosts = command(capsys, "queue", "--target", profile)
    return {host["host"]: [(job["name"], job["state"]) for job in host["jobs"]] for host in hosts}


def test_hosts_reserve_together_or_not_at_all(home, boxes, tmp_path, capsys):
    PretendGpus(tmp_path / "bin", 2)
    both = site(boxes, setup=f"export PATH={tmp_path}/bin:$PATH")
    one = Holder(home, "one", CUDA, "compute.processes_per_node=2", target=both)
    one.began()
    wide = Holder(home, "wide", CUDA, "compute.nodes=2", target=both)
    wide.queued("On box1, it needs 1 to 2 GPUs.", "one holds GPUs 0, 1.")
    assert jobs_on(capsys, both) == {
        "box1": [("one", "running"), ("wide", "waiting")],
        "box2": [("wide", "waiting")],
    }
    urgent = Holder(
        home, "urgent", CUDA, "compute.processes_per_node=1", "compute.priority=1", target=both
    )
    assert (urgent.began()["CUDA_VISIBLE_DEVICES"], urgent.hosts) == ("0", ["box2"])
    one.end()
    seen = wide.began(hosts=2)
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["NPROC_PER_NODE"]) == (
        "0",
        "1",
    )  # as box2 has one free
    assert (wide.end().compute.processes_per_node, urgent.end().status) == (1, "succeeded")
    assert jobs_on(capsys, both) == {"box1": [], "box2": []}


def test_a_job_that_is_blocked_on_one_host_keeps_no_other_idle(home, boxes, tmp_path):
    PretendGpus(tmp_path / "box1", 1)
    (second := PretendGpus(tmp_path / "box2", 1)).use({0: (7, 9000)})
    both = site(boxes, setup=f"export PATH={tmp_path}/$(hostname):$PATH")
    wide = Holder(home, "wide", CUDA, "compute.nodes=2", target=both)
    wide.queued("On box2", "process 7")
    later = Holder(home, "later", CUDA, target=both)
    later.began()
    assert (later.hosts, later.end().status) == (["box1"], "succeeded")
    second.use()
    assert wide.began(hosts=2) and wide.end().status == "succeeded"


def test_a_job_outlives_its_driver_and_its_connection(home, boxes, tmp_path):
    source = "import os, sys, time\nwhile not os.path.exists(sys.argv[1]): time.sleep(0.05)\nprint('done')"
    spec = project(tmp_path / "code", source, script={"command": f"python train.py {tmp_path}/end"})
    run = open_run(home, str(spec), site(boxes, ["box1"]), [])
    folder, job_id = submit_and_leave(run, "running")
    connection_to(destination_of(boxes.entry("box1")), home).close()
    (tmp_path / "end").touch()
    wait_for(Path(folder, "attempts/0001/exit.json").exists)
    assert [(one.job_id, one.state) for one in drive(run).attempts] == [(job_id, "succeeded")]


def test_uv_builds_an_environment_on_a_host_that_has_only_python(home, boxes, tmp_path):
    spec = project(
        tmp_path / "code",
        "import my_nets, sys; print(my_nets.a, sys.prefix)",
        environment={"requirements": "r.txt"},
    )
    write_wheel(tmp_path / "code", "a = 'installed'")
    (tmp_path / "code/r.txt").write_text("--no-index\n./my_nets-1.0-py3-none-any.whl\n")
    run = run_stages(
        home, spec, ["compute.processes_per_node=1"], site(boxes, ["box2"], python=None)
    )
    word, prefix = Path(run.job_folder("train"), "attempts/0001/rank-0.log").read_text().split()
    assert (word, Path(prefix).parent) == ("installed", tmp_path / "storage/environments")
    assert "uv = " in Path(prefix, "pyvenv.cfg").read_text()
    assert run.packages() == {"my-nets": "1.0"}


def test_a_host_with_python_3_9_can_describe_itself(home, boxes, tmp_path, capsys):
    if not (oldest := ROOT / ".venv/oldest/bin/python").exists():
        pytest.skip("needs Python 3.9 in .venv/oldest")
    PretendGpus(tmp_path / "bin", 2).use({1: (7, 9000)})
    profile = site(boxes, ["box1"], python=oldest, setup=f"export PATH={tmp_path}/bin:$PATH")
    (host,) = command(capsys, "queue", "--target", profile)
    assert (host["gpus"], host["other_programs"]) == (2, {"1": "process 7"})


def test_what_cannot_work_is_refused_before_any_data_is_read(home, boxes):
    with raises("ssh.storage_not_shared", "box1 and box2", "/var/tmp/mine"):
        open_run(home, "digits", site(boxes, storage="/var/tmp/mine"), [])
    with raises("target.storage_not_writable", "box1"):
        open_run(home, "digits", site(boxes, storage="/proc/mine"), [])
    with raises("environment.unusable_python", "box1", "/absent/python"):
        open_run(home, "digits", site(boxes, python="/absent/python"), [])
    with raises("target.too_few_nodes"):
        open_run(home, "digits", site(boxes), ["compute.nodes=3"])
    with raises("target.device_unavailable"):
        open_run(home, "digits", site(boxes, python=None), [CUDA])
    boxes.cut_power("box1")
    with raises("ssh.too_few_hosts", "box1"):
        open_run(home, "digits", site(boxes), TWO_NODES)
    assert not list((home / "runs").glob("*"))


def test_a_job_moves_to_another_host_when_its_own_is_lost(home, boxes):
    holder = Holder(home, "moves", target=site(boxes, heartbeat_timeout="10s"))
    holder.began()
    boxes.cut_power("box1")
    holder.began(hosts=2)
    assert [one.job_id.partition("/")[0] for one in holder.end().attempts] == ["box1", "box2"]
    assert "it has lost box1" in holder.run.log.path.read_text()


def test_a_run_follows_a_rented_machine_to_its_new_address(home, boxes, tmp_path):
    source = "import socket, time\nif socket.gethostname() == 'box1': time.sleep(600)"
    profile = site(boxes, ["box1"])
    run = open_run(home, str(project(tmp_path / "code", source)), profile, [])
    submit_and_leave(run, "running")
    Path(profile).write_text(Path(site(boxes, ["box2"])).read_text())
    assert not run.target.moved_to(load_profile(profile, home))
    boxes.cut_power("box1")
    prepare_to_resume(run, [])
    assert drive(run).attempts[-1].job_id.startswith("box2/")


def slowed_run(home, colours, profile):
    Path("code").mkdir(exist_ok=True)
    Path("code/net.py").write_text(SLOWED)
    settings = ["model.name=net:Net", f"model.code={Path('code').absolute()}", "train.image_size=8"]
    settings += [
        f"env.SLOW_WHILE={Path('slow').absolute()}",
        "train.checkpoint_steps=2",
        "train.epochs=12",
    ]
    settings += ["compute.threads=1", "compute.hang_timeout=15s", *TWO_NODES]
    return open_run(home, "digits", profile, small(colours, *settings))


def after_step(run, step):
    wait_for(lambda: checkpoint_files.step_reached(Path(run.job_folder("train"))) >= step)


@pytest.mark.release
@pytest.mark.parametrize("host", BOXES)
@pytest.mark.parametrize(("fault", "seconds"), [("cut_power", 1), ("unplug", 5), ("unplug", 70)])
def test_a_lost_host_costs_nothing_but_time(home, boxes, colours, fault, seconds, host, capsys):
    profile = site(boxes, heartbeat_timeout="20s")
    undisturbed = drive(slowed_run(home, colours, profile))
    Path("slow").touch()
    ending = driven_beside(run := slowed_run(home, colours, profile))
    after_step(run, 4)
    getattr(boxes, fault)(host)
    time.sleep(seconds)
    boxes.restore()
    Path("slow").unlink()
    record = ending.result(400)
    assert record.model.weights_sha256 == undisturbed.model.weights_sha256
    assert [step for step, _ in faults.curve(run)] == list(range(1, record.step + 1))
    assert len(record.attempts) > 1 or seconds == 5
    wait_for(lambda: jobs_on(capsys, profile) == {"box1": [], "box2": []})


@pytest.mark.release
def test_doctor_a_sweep_and_a_prediction_use_the_hosts(home, boxes, colours, tmp_path, capsys):
    profile = site(boxes)
    checks = command(capsys, "doctor", "--target", profile)["checks"]
    assert "box2: eth0" in next(one for one in checks if one["name"] == "all-reduce")["detail"]
    sweep = [
        "sweep={space: {train.lr: [0.01, 0.02]}}",
        "compute.threads=2",
        "compute.processes_per_node=1",
    ]
    drive(run := open_run(home, "digits", profile, small(colours, *sweep), flow="sweep"))
    hosts = {trial.read().attempts[0].job_id.partition("/")[0] for trial in run.trial_runs()}
    assert hosts == set(BOXES)
    output = str(tmp_path / "rows.csv")
    assert (
        predicted_on(profile, home, "colours@champion", [colours / "val"], output).predictions.rows
        == 21
    )


@pytest.mark.release
def test_mnist_on_two_hosts_reaches_its_gate_through_a_pulled_cable(home, boxes, shared_data):
    settings = [
        f"data.source={shared_data / 'mnist'}",
        "train.checkpoint_steps=100",
        "compute.threads=1",
    ]
    settings += ["compute.hang_timeout=30s", *TWO_NODES]
    ending = driven_beside(run := open_run(home, "mnist", site(boxes), settings))
    after_step(run, 300)
    boxes.unplug("box2")
    time.sleep(60)
    boxes.plug("box2")
    record = ending.result(900)
    print(record.metrics["accuracy"], record.seconds)
    assert record.metrics["accuracy"] >= 0.99 and record.model.promoted
    assert len(record.attempts) > 1
