"""The memory and the queue of a run's jobs, on a real Slurm and on PBS's stand-in."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import clusters, old_homes
from tests.support.errors import raises
from tests.support.paths import BIN
from tests.support.processes import wait_for
from tests.support.runs import drive, driven_beside, submit_and_leave
from tests.support.specs import project
from tests.support.sweeps import toy
from trainway.core.errors import TrainwayError
from trainway.pipeline.resume import prepare_to_resume
from trainway.pipeline.stages.compute import resolve_topology
from trainway.pipeline.start import open_run
from trainway.runs.run import Run

release = pytest.mark.release
WITHOUT_TORCH = "/usr/bin/python3"  # Torch would notice that the GPUs are pretended.
HELD = "import os, time\nwhile os.path.exists({!r}): time.sleep(0.1)\n"


def scontrol(*words):
    subprocess.run(["scontrol", *words], check=True)


def running(fields):
    argv = ["squeue", "-h", "-t", "running", "-o", f"%j {fields}"]
    lines = subprocess.check_output(argv, text=True).splitlines()
    return [line.split()[1:] for line in lines if ".train." in line]


def asked_by(run, pattern):
    """What the scripts of a run's jobs ask PBS for: the queue, and the memory."""
    scripts = sorted(Path(run.job_folder("")).glob(f"{pattern}/job.sh"))
    return [re.findall(r"#PBS -q (\w+)|:mem=(\w+)", path.read_text()) for path in scripts]


def request(queue, memory):
    return [(queue, ""), ("", memory)]


@pytest.fixture
def held(tmp_path):
    """A script's spec, and the file for as long as which it runs."""
    (hold := tmp_path / "hold").touch()
    yield str(project(tmp_path / "code", HELD.format(str(hold)))), hold
    hold.unlink(missing_ok=True)


@pytest.fixture
def on_pbs(pbs, tmp_path):
    return clusters.profile(
        kind="pbs", storage=tmp_path / "s", queue="workq", python=BIN / "python"
    )


@pytest.fixture
def gpu_node(on_slurm, tmp_path):
    """The keys of a profile whose jobs all go to one node."""
    site = {"kind": "slurm", "storage": tmp_path / "s", "python": WITHOUT_TORCH}
    return site | {"gpus_per_node": 2, "cpus_per_node": 4, "directives": "--nodelist=node1"}


@release
def test_two_jobs_of_one_gpu_run_on_a_node_at_once(home, gpu_node, held):
    spec, hold = held
    site = clusters.profile(**gpu_node, memory="8G")
    runs = [open_run(home, spec, site, ["compute.processes_per_node=1"]) for _ in range(2)]
    endings = [driven_beside(run) for run in runs]
    wait_for(lambda: any(one.done() for one in endings) or all(run.read().attempts for run in runs))
    assert running("%N %C %m %b") == [["node1", "2", "4G", "gres:gpu:1"]] * 2
    hold.unlink()
    assert [ending.result(120).status for ending in endings] == ["succeeded"] * 2


@release
def test_a_site_whose_default_is_all_the_memory_draws_a_warning(home, gpu_node, held):
    def warnings(*overrides, **keys):
        site = clusters.profile(**gpu_node, **keys)
        run = open_run(home, held[0], site, ["compute.processes_per_node=1", *overrides])
        shape, _ = resolve_topology(run.spec, run.target, WITHOUT_TORCH)
        return run.target.provision(run.spec.compute, shape)

    assert warnings() == []
    settings = Path(os.environ["SLURM_CONF"])
    usual = settings.read_text()
    partition = "PartitionName=shared Nodes=ALL DefMemPerGPU=1024\n"
    settings.write_text(usual.replace("DefMemPerCPU=512\n", "") + partition)
    try:
        scontrol("reconfigure")
        (warning,) = warnings()
        assert "gets all of a node's" in warning
        assert warnings("compute.memory=1G") == warnings("compute.queue=shared") == []
        assert warnings(exclusive=True) == []
    finally:
        settings.write_text(usual)
        scontrol("reconfigure")


@release
def test_a_running_job_moves_to_another_partition(home, gpu_node, held):
    spec, hold = held
    scontrol("create", "PartitionName=long", "Nodes=ALL")
    site = clusters.profile(**gpu_node, memory="4G", partition="batch")
    run = open_run(home, spec, site, ["compute.processes_per_node=1"])
    submit_and_leave(run, "failed")
    assert wait_for(lambda: running("%P %m")) == [["batch", "2G"]]
    with raises("cluster.no_such_queue", "Did you mean long"):
        prepare_to_resume(run, ["compute.queue=lnog"])
    with raises("cluster.over_limits", "8192"):
        prepare_to_resume(run, ["compute.memory=9G"])
    assert running("%P %m") == [["batch", "2G"]]
    prepare_to_resume(run, ["compute.queue=long", "compute.memory=3G"])
    ending = driven_beside(run)
    wait_for(lambda: ending.done() or running("%P %m") == [["long", "3G"]])
    hold.unlink()
    assert ending.result(120).status == "succeeded"


@pytest.mark.parametrize(
    ("compute", "code", "named"),
    [
        ("queue: wrokq", "cluster.no_such_queue", "Did you mean workq"),
        ("memory: 17G", "cluster.over_limits", "17408 MB"),
        ("memory: 5G, nodes: 2, queue: debug, time_limit: 5m", "cluster.over_limits", "8gb"),
    ],
)
def test_pbs_refuses_first(home, on_pbs, held, compute, code, named):
    with raises(code, named):
        open_run(home, held[0], on_pbs, [f"compute={{{compute}}}"])


@release
def test_a_trained_run_is_only_scored_again_with_more_memory(home, on_pbs, tmp_path):
    source = (
        "import json, os, sys\n"
        f"assert sys.argv[1] == 'train' or os.path.exists({str(tmp_path / 'enough')!r})\n"
        "open(sys.argv[2] + '/model.pt', 'w').write('weights')\n"
        "json.dump({'accuracy': 0.5}, open(sys.argv[2] + '/metrics.json', 'w'))\n"
    )
    script = {
        "command": "python train.py train {output}",
        "evaluate": "python train.py score {output}",
    }
    compute = {"memory": "1G", "queue": "debug", "time_limit": "5m", "max_restarts": 0}
    spec = project(tmp_path / "code", source, script=script, compute=compute)
    with pytest.raises(TrainwayError, match="AssertionError"):
        drive(run := open_run(home, str(spec), on_pbs))
    (trial,) = tmp_path.glob("s/environments/trial-*/job.sh")
    assert "-q debug" in trial.read_text() and ":mem=" not in trial.read_text()
    (tmp_path / "enough").touch()
    prepare_to_resume(run, ["compute.memory=2G", "compute.queue=null"])
    record = drive(run)
    assert (record.status, len(record.attempts)) == ("succeeded", 1)
    assert asked_by(run, "train") == [request("debug", "1024mb")]
    assert asked_by(run, "evaluate*") == [request("workq", "2048mb")]


@release
def test_a_sweeps_array_and_trials_follow_its_memory(home, on_pbs):
    spec, order = toy(0.1, 0.2, time_limit="2s")
    for quality in order:
        Path(f"hold-{quality}").touch()
    with pytest.raises(TrainwayError, match="No trial finished within the budget"):
        drive(run := open_run(home, spec, on_pbs, ["compute.memory=1G"], flow="sweep"))
    for quality in order:
        Path(f"hold-{quality}").unlink()
    prepare_to_resume(run, ["sweep.time_limit=1h", "compute.memory=2G"])
    assert drive(run).status == "succeeded"
    assert asked_by(run, "array-*") == [request("workq", "1024mb"), request("workq", "2048mb")]
    assert [asked_by(trial, "train") for trial in run.trial_runs()] == [
        [request("workq", "2048mb")]
    ] * 2


@release
def test_a_sweep_that_varies_the_memory_submits_a_job_each(home, on_pbs):
    varied = ["sweep.space.compute.memory=[1G, 2G]"]
    drive(run := open_run(home, toy(0.1)[0], on_pbs, varied, flow="sweep"))
    asked = sorted(asked_by(trial, "train") for trial in run.trial_runs())
    assert asked == [[request("workq", "1024mb")], [request("workq", "2048mb")]]
    with raises("spec.invalid", "the sweep varies this"):
        prepare_to_resume(run, ["compute.memory=3G"])


@release
@pytest.mark.parametrize("version", old_homes.RELEASES)
def test_an_older_releases_run_resumes_with_a_memory_and_a_queue(version, tmp_path, monkeypatch):
    run = Run(old_homes.unpack(version, tmp_path), "interrupted")
    monkeypatch.chdir(tmp_path / "project")
    prepare_to_resume(run, ["compute.memory=2G", "compute.queue=long"])
    record = drive(run)
    assert (record.status, record.spec["compute"]["memory"]) == ("succeeded", "2G")
