"""Killing the flow, the worker and the servers. The job must go on, and be joined again."""

import os
import signal
import time
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support import faults
from tests.support.faults import after_a_new_checkpoint
from tests.support.paths import BIN
from tests.support.processes import cli, processes_of, servers_up, start_cli, wait_for
from trainway.runs.run import Run
from trainway.runs.run_index import all_runs
from trainway.servers import worker_main

pytestmark = pytest.mark.release


# It trains until the test lets it end.
SCRIPT = """
import json, os, pathlib, sys, time
while not os.path.exists("../may-end"):
    time.sleep(0.1)
pathlib.Path(sys.argv[1], "model.bin").write_text("weights")
"""


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waiting")
    (folder / "wait.py").write_text(SCRIPT)
    (folder / "waits.yaml").write_text(
        "recipe: script\nscript: {command: 'python wait.py {output}'}\ncompute: {launcher: mpiexec}"
    )
    return folder / "waits.yaml"


def training(home, run_id):
    run = Run(home, run_id)
    wait_for(lambda: run.exists() and run.read().attempts)
    return run


def ends_well(run):
    (run.folder / "train/may-end").touch()
    wait_for(lambda: run.read().status == "succeeded" and not run.lock.is_held())
    assert len(run.read().attempts) == 1
    faults.assert_one_of_each(run)


def state_of(urls, flow_run_id):
    return httpx.get(f"{urls['prefect']}/flow_runs/{flow_run_id}").json()["state_type"]


def test_the_job_outlives_its_terminal_and_resume_joins_it(home):
    settings = "--set", "train.epochs=20", "--set", "compute.processes_per_node=1"
    flow = start_cli("train", "digits", *settings, "--json")
    run = wait_for(lambda: all_runs(home))[0]
    after_a_new_checkpoint(run, 1)
    os.killpg(flow.pid, signal.SIGHUP)
    flow.communicate()
    wait_for(lambda: (run.folder / "train/attempts/0001/exit.json").exists())
    status = cli("status", run.id)
    assert (status["status"], status["step"]) == ("interrupted", 460)
    assert status["attempts"][0]["state"] == "succeeded"
    both = [start_cli("resume", run.id, "--json") for _ in range(2)]
    for process in both:
        process.communicate(timeout=400)
    assert sorted(process.returncode for process in both) == [0, 2]
    assert (len(run.read().attempts), len(faults.curve(run))) == (1, 460)
    faults.assert_one_of_each(run)


def test_up_survives_its_worker_and_its_server_and_obeys_cancellations(home, spec):
    with servers_up(home.root) as urls:
        run = training(home, cli("run", "train", "--spec", spec, "--detach")["run_id"])
        local = training(home, cli("train", spec, "--detach")["run_id"])
        deployed = training(home, cli("run", "train", "--spec", spec, "--detach")["run_id"])
        for cancelled in (local, deployed):
            flow_run_id = cancelled.read().prefect.flow_run_id
            state = {"state": {"type": "CANCELLING"}}
            httpx.post(f"{urls['prefect']}/flow_runs/{flow_run_id}/set_state", json=state)
            wait_for(lambda id=flow_run_id: state_of(urls, id) == "CANCELLED")
            wait_for(lambda run=cancelled: run.read().status == "cancelled")
            assert processes_of(cancelled.folder) == []
        for words in ("prefect_main", "worker start"):
            (victim,) = processes_of(home.root, words)
            victim.kill()
            wait_for(lambda w=words, v=victim: set(processes_of(home.root, w)) - {v})
        ends_well(run)
        wait_for(lambda: state_of(urls, run.read().prefect.flow_run_id) == "COMPLETED")


def test_a_restarted_up_picks_up_its_runs_and_prefects_retry_joins_too(home, spec):
    up = start_cli("up", "--prefect-port", 0, "--mlflow-port", 0, "--web-port", 0)
    wait_for(lambda: (home / "servers.json").exists())
    run = training(home, cli("run", "train", "--spec", spec, "--detach")["run_id"])
    (worker,) = processes_of(home.root, "worker start")
    up.kill()
    up.communicate()
    with suppress(psutil.NoSuchProcess):
        for _ in range(20):  # as Linux may, once for each of the parent's threads
            worker.send_signal(worker_main.ORPHANED)
            time.sleep(0.005)
    wait_for(lambda: run.current().status == "interrupted")
    assert cli("status", run.id)["activity"]["label"] == "Its job is running"
    flow_run_id = run.read().prefect.flow_run_id
    with servers_up(home.root) as urls:
        wait_for(lambda: run.current().status == "running" and run.lock.is_held())
        (worker,) = processes_of(home.root, "worker start")
        (supervisor := worker.parent()).suspend()  # or on a slow machine it would retry first
        try:
            for flow in worker.children():
                with suppress(psutil.NoSuchProcess):
                    flow.kill()
            wait_for(lambda: state_of(urls, flow_run_id) == "CRASHED")
            env = {"PREFECT_API_URL": urls["prefect"], "PREFECT_HOME": str(home / "prefect")}
            retry = start_cli("flow-run", "retry", flow_run_id, program=BIN / "prefect", env=env)
            assert (retry.communicate(timeout=120) and retry.returncode) == 0
            wait_for(run.lock.is_held)
        finally:
            supervisor.resume()
        ends_well(run)
    assert run.read().prefect.flow_run_id == flow_run_id
