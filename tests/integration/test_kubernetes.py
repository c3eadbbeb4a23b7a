"""Runs on a real Kubernetes, with faults. Trainway has only the shipped Role."""

import json
import os
import signal
import threading
from pathlib import Path

import pandas as pd
import pytest

from tests.support import clusters, faults
from tests.support.data import write_wheel
from tests.support.processes import cli, start_cli, wait_for
from tests.support.runs import drive, driven_beside, predicted_on, run_stages
from tests.support.specs import AWKWARD, SLOWED, project, small
from tests.support.targets import target_from
from trainway.core.errors import RunCancelled
from trainway.pipeline.start import open_run
from trainway.runs import driver
from trainway.runs.run import Run
from trainway.runtime import checkpoint_files

MODEL = ["model.name=slowed:Net", "train.checkpoint_steps=5", "gate.min=null", "compute.threads=1"]
TWO_PODS = ["compute.nodes=2", "compute.processes_per_node=1"]
release = pytest.mark.release


@pytest.fixture(scope="module")
def undisturbed(new_home, tmp_path_factory):
    """The weights of two ranks on this machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("calm"))
        Path("slowed.py").write_text(SLOWED)
        run = run_stages(new_home(), "digits", [*MODEL, "compute.processes_per_node=2"])
    return run.read().model.weights_sha256


class Slowed:
    """A run on two pods that crawls until it is let go."""

    def __init__(self, k8s, folder):
        self.k8s, self.slow = k8s, folder / "slow"
        self.slow.touch()
        Path("slowed.py").write_text(SLOWED)
        self.site = clusters.profile(**k8s.profile())
        self.overrides = [*MODEL, *TWO_PODS, f"env.SLOW_WHILE={self.slow}"]

    def folder(self, run):
        return self.k8s.volume / f"trainway/runs/{run.id}/train"

    def after_a_checkpoint(self, run, attempt):
        start = self.folder(run) / f"attempts/{attempt:04}/start.json"
        wait_for(lambda: start.exists() or run.read().status == "failed")
        assert start.exists(), run.read().error
        began = json.loads(start.read_text())["step"]
        wait_for(lambda: checkpoint_files.step_reached(self.folder(run)) > began)
        assert len(self.k8s.items("jobs", "trainway/job=train")) == 1


@pytest.fixture
def slowed(k8s, tmp_path):
    return Slowed(k8s, tmp_path)


@pytest.mark.system
def test_an_evicted_pod_costs_nothing_and_the_run_leaves_no_object(home, k8s, slowed, undisturbed):
    run = open_run(home, "digits", slowed.site, slowed.overrides)
    ending = driven_beside(run)
    slowed.after_a_checkpoint(run, 1)
    assert len(k8s.items("services")) == 1
    k8s.evict(k8s.training_pod(1))
    wait_for((slowed.folder(run) / "attempts/0001/exit.json").exists)
    slowed.slow.unlink()
    record = ending.result(600)
    assert [attempt.state for attempt in record.attempts] == ["preempted", "succeeded"]
    assert (record.model.weights_sha256, record.model.promoted) == (undisturbed, True)
    assert [step for step, _ in faults.curve(run)] == list(range(1, record.step + 1))
    assert k8s.leftovers() == []


@release
def test_a_job_heals_without_its_driver_and_is_joined_again(home, k8s, slowed, undisturbed):
    sets = [word for override in slowed.overrides for word in ("--set", override)]
    process = start_cli("train", "digits", "--target", slowed.site, *sets, home=home.root)
    run = Run(home, wait_for(lambda: list(home.root.glob("runs/*/run.json")))[0].parent.name)
    slowed.after_a_checkpoint(run, 1)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    wait_for(lambda: not k8s.items("jobs", "trainway/job=files"), 90)  # The helper expires.
    k8s.kubectl("delete", "pod", k8s.training_pod(0))
    slowed.after_a_checkpoint(run, 2)
    k8s.kubectl("delete", "pod", k8s.training_pod(1), "--force", "--grace-period=0")
    slowed.after_a_checkpoint(run, 3)
    slowed.slow.unlink()
    result = cli("resume", run.id, home=home.root)
    assert len({attempt["job_id"] for attempt in result["attempts"]}) == 1
    assert run.read().model.weights_sha256 == undisturbed
    logs = start_cli("logs", run.id, home=home.root).communicate()[0]
    assert "[train attempt 3 rank 0]" in logs
    wait_for(lambda: not k8s.leftovers(), 20)


@release
def test_a_restarted_api_server_and_a_deleted_job_cost_nothing(home, k8s, slowed, undisturbed):
    run = open_run(home, "digits", slowed.site, [*slowed.overrides, "env.PAUSE=0.6"])
    ending = driven_beside(run)
    slowed.after_a_checkpoint(run, 1)
    k8s.script("restart-api")
    step = checkpoint_files.step_reached(slowed.folder(run))
    wait_for(lambda: ending.done() or run.read().step > step + 15)
    k8s.kubectl("delete", "jobs", "-l", "trainway/job=train")
    slowed.after_a_checkpoint(run, 2)
    slowed.slow.unlink()
    record = ending.result(600)
    assert len({attempt.job_id for attempt in record.attempts}) == 2
    assert record.model.weights_sha256 == undisturbed
    wait_for(lambda: not k8s.leftovers(), 90)


@release
def test_a_frozen_leader_is_replaced(home, k8s, slowed, undisturbed):
    site = clusters.profile(**k8s.profile(), heartbeat_timeout="15s")
    run = open_run(home, "digits", site, slowed.overrides)
    ending = driven_beside(run)
    slowed.after_a_checkpoint(run, 1)
    rank_0 = json.loads((slowed.folder(run) / "attempts/0001/rank-0.start.json").read_text())
    agent = faults.agent_on(rank_0["host"], slowed.folder(run))
    agent.suspend()
    wait_for(lambda: "silent" in run.log.path.read_text())
    agent.kill()  # as the kubelet does after the grace period
    slowed.after_a_checkpoint(run, 2)
    slowed.slow.unlink()
    record = ending.result(600)
    assert len({attempt.job_id for attempt in record.attempts}) == 2
    assert record.model.weights_sha256 == undisturbed


@release
def test_cancelling_empties_the_namespace_and_the_run_resumes(home, k8s, slowed, undisturbed):
    run = open_run(home, "digits", slowed.site, slowed.overrides)
    ending = driven_beside(run)
    slowed.after_a_checkpoint(run, 1)
    driver.cancel(run)
    assert (type(ending.exception(120)), k8s.leftovers()) == (RunCancelled, [])
    slowed.slow.unlink()
    assert drive(Run(home, run.id)).model.weights_sha256 == undisturbed


@pytest.fixture
def queue(k8s):
    with k8s.local_queue("team") as name:
        yield name


@release
def test_a_job_in_a_queue_waits_for_admission_and_survives_preemption(
    home, k8s, slowed, undisturbed, queue
):
    """The test does what Kueue's controller would: it lifts the suspension, and puts it back."""

    def suspend(value):
        (job,) = k8s.items("jobs", "kueue.x-k8s.io/queue-name=team")
        patch = json.dumps({"spec": {"suspend": value}})
        k8s.kubectl("patch", "job", job["metadata"]["name"], "-p", patch)

    site = clusters.profile(**k8s.profile(), queue="usual")
    run = open_run(home, "digits", site, [*slowed.overrides, f"compute.queue={queue}"])
    ending = driven_beside(run)
    wait_for(lambda: "Kueue" in str(run.read().activity))
    assert not k8s.items("pods", "trainway/job=train")
    suspend(False)
    slowed.after_a_checkpoint(run, 1)
    suspend(True)
    wait_for(lambda: not k8s.items("pods", "trainway/job=train"))
    slowed.slow.unlink()
    suspend(False)
    wait_for(lambda: k8s.items("jobs", "kueue.x-k8s.io/queue-name=team,trainway/job!=train"))
    suspend(False)
    record = ending.result(600)
    assert (len(record.attempts), record.model.weights_sha256) == (2, undisturbed)


@release
@pytest.mark.parametrize("restarts", [0, 1])
def test_a_stopped_pod_is_named_and_is_no_failure_of_the_script(home, k8s, tmp_path, restarts):
    """The script even exits with 0 when it is told to stop."""
    source = "import os, signal, time\nsignal.signal(15, lambda *_: os._exit(0))\n"
    source += f"open('{tmp_path}/began', 'a').write('.')\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.1)"
    overrides = [*TWO_PODS, "compute.launcher=none", f"compute.max_restarts={restarts}"]
    run = open_run(
        home, str(project(tmp_path / "p", source)), clusters.profile(**k8s.profile()), overrides
    )
    (began := tmp_path / "began").touch()
    ending = driven_beside(run)
    for count in (2, 4)[: restarts + 1]:
        wait_for(lambda count=count: began.stat().st_size == count)
        k8s.kubectl("delete", "pod", k8s.training_pod(1))
    if not restarts:
        assert "compute.max_restarts is 0" in str(ending.exception(120))
        return
    (tmp_path / "go").touch()
    attempts = ending.result(300).attempts
    assert (len(attempts), len({attempt.job_id for attempt in attempts})) == (3, 1)
    assert all("-1, as when it is evicted" in attempt.cause for attempt in attempts[:2])


REPORTS_ITS_POD = """
import json, os, shutil, sys
import torch
import my_nets
found = {"uid": os.getuid(), "threads": torch.get_num_threads(), "argument": sys.argv[2]}
found |= {"note": os.environ["NOTE"], "token": len(os.environ["HF_TOKEN"])}
found["shm"] = shutil.disk_usage("/dev/shm").total // 2**20
json.dump(found, open(sys.argv[1] + "/found", "w"))
"""


@release
def test_a_user_who_is_not_root_gets_a_venv_a_secret_and_their_text(home, k8s, tmp_path):
    (own := k8s.volume / "user").mkdir()
    os.chown(own, 1234, 1234)
    settings = k8s.profile(securityContext={"runAsUser": 1234, "runAsGroup": 1234})
    settings |= {
        "storage": "user/my $(HOME)",
        "secrets": ["hub"],
        "memory": "2G",
        "cpus_per_node": 2,
    }
    site = clusters.profile(**settings, env={"PIP_NO_INDEX": "1"})
    command = ["python", "train.py", "{output}", AWKWARD.replace("{output}", "")]
    environment = {"requirements": "requirements.txt", "inherit": True}
    spec = project(
        tmp_path / "p",
        REPORTS_ITS_POD,
        script={"command": command},
        environment=environment,
        env={"NOTE": "$(HOME)"},
    )
    write_wheel(tmp_path / "p", "")
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hub"}}
    with k8s.applied(secret | {"stringData": {"HF_TOKEN": "very-private"}}):
        runs = [run_stages(home, spec, target=site) for _ in range(2)]
    found = json.loads((own / f"my $(HOME)/runs/{runs[1].id}/train/output/found").read_text())
    assert found == {
        "uid": 1234,
        "threads": 2,
        "argument": command[3],
        "note": "$(HOME)",
        "token": 12,
        "shm": 2048,
    }
    assert len(list(own.glob("*/environments/*.build/attempts/*"))) == 1
    assert not any(b"very-private" in file.read_bytes() for file in own.glob("*/runs/**/job.*"))


@release
def test_a_sweep_a_batch_prediction_and_a_detached_run(home, k8s, colours, tmp_path):
    site = clusters.profile(**k8s.profile())
    sweep = ["sweep={trials: 2, parallel: 2, space: {train.lr: [0.01, 0.02]}}", "compute.threads=1"]
    sets = [word for override in small(colours, *sweep) for word in ("--set", override)]
    result = cli("sweep", "digits", "--target", site, "--detach", *sets, home=home.root)
    run = Run(home, result["run_id"])
    wait_for(lambda: run.read().status in ("succeeded", "failed"), 600)
    assert (run.read().error, run.read().model.promoted) == (None, True)
    output = tmp_path / "rows.csv"
    predicted_on(site, home, "colours@champion", [colours / "val"], output, *TWO_PODS)
    rows = pd.read_csv(output)
    assert [Path(name).parent.name for name in rows["input"]] == list(rows["label"]) and len(
        rows
    ) == 21
    wait_for(lambda: not k8s.leftovers(), 30)


@release
@pytest.mark.parametrize(
    "compute", ["launcher: accelerate, nodes: 2", "launcher: mpiexec, processes_per_node: 2"]
)
def test_other_launchers(home, k8s, colours, compute):
    site = clusters.profile(**k8s.profile())
    run = run_stages(home, "digits", small(colours, f"compute={{{compute}}}"), site)
    assert (run.read().compute.ranks, run.read().metrics["accuracy"]) == (2, 1)


@release
def test_a_broken_transfer_goes_on_and_damage_is_found(home, k8s, tmp_path):
    target = target_from(home, clusters.profile(**k8s.profile()))
    (source := home / "cache/large").mkdir(parents=True)
    for name in "ab":
        (source / name).write_bytes(os.urandom(40 * 2**20))
    (partial := k8s.volume / "trainway/cache/.large.partial").mkdir(parents=True)
    (partial / "a").write_bytes(b"wrong" * 100)

    def break_it():
        wait_for((partial / "b").exists)
        target.helper.channel.socket.abort()

    with target.in_use():
        (breaker := threading.Thread(target=break_it)).start()
        target.storage.fetch(target.storage.put(source), tmp_path / "back")
        breaker.join()
    assert all((tmp_path / "back" / n).read_bytes() == (source / n).read_bytes() for n in "ab")
    assert (partial.exists(), k8s.leftovers()) == (False, [])
