"""Runs on a Slurm of separate hosts, whose names, cables, power and storage let them down.

`HOST_TRIALS` sets the number of random trials.
"""

import json
import os
import random
import subprocess
import sys

import pytest

from tests.support import clusters
from tests.support.host_trials import (
    Fault,
    Trial,
    at_step,
    distance,
    into_stage,
    undisturbed_weights,
    weights_of,
    write_project,
)
from tests.support.hosts import NODES, Hosts, separate_hosts
from tests.support.paths import BIN, ROOT

TRIALS = int(os.environ.get("HOST_TRIALS", 12))
FOR_GOOD = 10_000
ELASTIC = "compute.min_nodes=1"
release = pytest.mark.release


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("code"))


@pytest.fixture(scope="module")
def calm(new_home, spec):
    return undisturbed_weights(new_home(), spec)


def assert_undisturbed(trial, record, calm):
    assert record.status == "succeeded", trial.account()
    on_both = all(start["nodes"] == 2 for start in trial.records("start").values())
    # With SGD, one skipped or repeated sample would move the weights by a hundred times this.
    assert distance(weights_of(trial.home), calm) <= (0 if on_both else 1e-5), trial.account()
    assert trial.most_jobs() == 1, trial.account()
    assert trial.overlap() < 10, trial.account()


def causes(record):
    return [attempt.cause for attempt in record.attempts]


@pytest.mark.system
def test_a_run_survives_wrong_names_a_cache_a_kill_and_a_pulled_cable(home, spec, calm):
    with separate_hosts(debian_names=True, cache=30) as hosts:
        trial = Trial(hosts, home, spec)
        kill, cable = (
            Fault("kill_rank", "node2", at_step(14)),
            Fault("unplug", "node1", at_step(30), 30),
        )
        record = trial.carry_out(kill, cable)
        assert_undisturbed(trial, record, calm)
        assert cable.began and record.attempts[1].resumed_from_step >= 8


@release
@pytest.mark.parametrize(
    "compute",
    [
        ["compute.launcher=accelerate"],
        ["compute.launcher=srun"],
        ["compute.launcher=srun", "compute.backend=mpi"],
        ["compute.rendezvous_endpoint=10.77.0.1:29400"],
    ],
    ids=" ".join,
)
def test_every_launcher_finds_the_head_where_its_own_name_is_loopback(home, spec, calm, compute):
    with separate_hosts(debian_names=True) as hosts:
        serve = "import torch, time; s = torch.distributed.TCPStore('10.77.0.1', 29400, is_master=True); time.sleep(600)"
        if "endpoint" in compute[0]:  # It ends with the cluster.
            subprocess.Popen(hosts.on_login(sys.executable, "-c", serve))
        trial = Trial(hosts, home, spec, compute, pause=0)
        record = trial.carry_out()
        assert_undisturbed(trial, record, calm)
        assert len(record.attempts) == 1


def on_login(hosts, *words):
    done = subprocess.run(
        hosts.on_login(BIN / "trainway", *words, "--json"),
        env=hosts.env | {"PYTHONPATH": str(ROOT), "TRAINWAY_HOME": os.environ["TRAINWAY_HOME"]},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert not done.returncode, done.stdout + done.stderr
    return json.loads(done.stdout)


@release
def test_doctor_shows_each_nodes_link(home):
    with separate_hosts(debian_names=True, cache=30) as hosts:
        site = clusters.profile(kind="slurm", storage=hosts.storage)
        *_, last = on_login(hosts, "doctor", "--target", site)["checks"]
    assert "node1: eth0 10.77.0.11, node2: eth0 10.77.0.12" in last["detail"]


@release
def test_dask_prepares_data_and_trains_across_the_nodes(home, colours, tmp_path):
    rows = "".join(f"{n % 7},{n},{'ab'[n % 7 > 2]}\n" for n in range(300))
    (tmp_path / "table.csv").write_text("x,z,y\n" + rows)
    table = {
        "recipe": "tabular",
        "data": {"source": "table.csv", "label": "y", "columns": {"x": "number"}},
    }
    table |= {"model": {"name": "xgboost"}, "compute": {"nodes": 2}}
    (tmp_path / "table.yaml").write_text(json.dumps(table))
    with separate_hosts(debian_names=True) as hosts:
        site = clusters.profile(kind="slurm", storage=hosts.storage)
        images = on_login(hosts, "data", "register", colours, "--name=colours", "--dask", site)
        run = on_login(hosts, "train", "table.yaml", "--target", site)
    assert sum(images["splits"].values()) == 57
    assert (run["metrics"]["accuracy"], len(run["attempts"])) == (1, 1)


@release
def test_an_exception_is_seen_through_the_cache(home, spec):
    with separate_hosts(cache=30) as hosts:
        record = Trial(hosts, home, spec).carry_out(Fault("raise_on_rank_1", "", at_step(10)))
    assert (record.error.kind, record.error.rank, len(record.attempts)) == ("exception", 1, 1)


@release
def test_a_launcher_that_is_killed_before_its_rank_starts_is_restarted(home, spec, calm):
    with separate_hosts() as hosts:
        trial = Trial(hosts, home, spec, pause=0)
        record = trial.carry_out(Fault("kill_launcher", "node2", into_stage("training", 0)))
        assert_undisturbed(trial, record, calm)
    assert "killed" in causes(record)[0]


@release
def test_an_attempt_on_a_node_that_was_cut_off_stops_for_its_successor(new_home, home, spec):
    alone = undisturbed_weights(new_home(), spec, ranks=1)
    with separate_hosts() as hosts:
        trial = Trial(hosts, home, spec, ["compute.nodes=1"], pause=1.5)
        record = trial.carry_out(Fault("unplug", "node1", at_step(2), FOR_GOOD))
        assert_undisturbed(trial, record, alone)
        assert 1 not in trial.records("exit")
        assert max(step for _, attempt, step in trial.steps() if attempt == 1) < record.step
    assert [attempt.state for attempt in record.attempts] == ["lost", "succeeded"]


@release
@pytest.mark.parametrize("has_driver", [True, False])
def test_an_elastic_job_that_has_lost_its_head_is_replaced(home, spec, calm, has_driver):
    faults = [Fault("cut_power", "node1", at_step(10), FOR_GOOD)]
    if not has_driver:
        faults.append(Fault("kill_driver", "", at_step(10), 30))
    with separate_hosts() as hosts:
        trial = Trial(hosts, home, spec, [ELASTIC])
        assert_undisturbed(trial, trial.carry_out(*faults), calm)
    assert "no sign of life" in trial.run.log.path.read_text()


@release
def test_a_head_that_comes_back_submits_no_job_and_is_there_to_be_cleaned_up(home, spec, calm):
    def unplug(host):
        plug = Hosts.unplug(hosts, host)
        return lambda: (runners.append(hosts.process(host, "runner")), plug())

    runners = []
    with separate_hosts() as hosts:
        hosts.unplug = unplug
        trial = Trial(hosts, home, spec, ["env.SQUEUE_PARTITION=other"])
        kill = Fault("kill_rank", "node2", at_step(6))
        record = trial.carry_out(kill, Fault("unplug", "node1", at_step(20), 60))
        assert_undisturbed(trial, record, calm)
    assert runners[0]


@release
def test_a_node_that_restarts_before_the_ranks_have_met_is_noticed(home, spec, calm):
    def has_begun(trial):
        return any(trial.hosts.storage.glob("runs/*/train/ranks/0001/node-1/node.txt"))

    with separate_hosts() as hosts:
        trial = Trial(hosts, home, spec, pause=0)
        record = trial.carry_out(Fault("cut_power", "node2", has_begun, 2), seconds=400)
        assert_undisturbed(trial, record, calm)
    assert "node2" in causes(record)[0]


@release
def test_a_node_whose_rank_never_starts_is_noticed(home, spec, calm, tmp_path):
    (stall := tmp_path / "stall").write_text(
        "#!/bin/sh\ncase $SLURMD_NODENAME$TRAINWAY_ATTEMPT_DIR in node2*train/attempts/0001) sleep 900;; esac\n"
    )
    stall.chmod(0o755)
    with separate_hosts() as hosts:
        slowed = ["compute.launcher=srun", f"compute.launcher_args=[--task-prolog={stall}]"]
        trial = Trial(hosts, home, spec, slowed, pause=0, heartbeat=10)
        record = trial.carry_out(seconds=300)
        assert_undisturbed(trial, record, calm)
    assert "node of rank 1" in causes(record)[0]


@release
def test_a_frozen_runner_is_replaced_though_the_driver_dies_as_it_gives_up(home, spec, calm):
    def has_given_up(trial):
        return trial.run and "train" in (jobs := trial.run.read().jobs) and jobs["train"].closed

    with separate_hosts() as hosts:
        trial = Trial(hosts, home, spec, pause=0.6)
        faults = Fault("freeze_runner", "node1", at_step(2)), Fault("kill_driver", "", has_given_up)
        record = trial.carry_out(*faults)
        assert_undisturbed(trial, record, calm)
    assert faults[1].began and len({attempt.job_id for attempt in record.attempts}) == 2


@release
def test_a_lost_node_is_named(home, spec, calm):
    with separate_hosts() as hosts:
        trial = Trial(hosts, home, spec, [ELASTIC, "compute.launcher=srun"])
        record = trial.carry_out(Fault("cut_power", "node2", at_step(10), FOR_GOOD))
        assert_undisturbed(trial, record, calm)
    assert "node2" in causes(record)[0] and "lost" in causes(record)[0]


@release
def test_a_cancelled_attempt_is_listed_as_that(home, spec):
    with separate_hosts(cache=30) as hosts:
        trial = Trial(hosts, home, spec)
        record = trial.carry_out(Fault("cancel", "", at_step(10)))
        assert trial.records("exit")[1]["state"] == "cancelled"
    assert (record.status, [one.state for one in record.attempts]) == ("cancelled", ["cancelled"])


def random_fault(chance, stage):
    verb, hosts = chance.choice(
        [
            *[("unplug", (*NODES, "login"))] * 4,
            *[("cut_power", NODES)] * 3,
            ("drop_packets", (*NODES, "login")),
            ("delay_packets", NODES),
            ("kill_rank", NODES),
            ("kill_driver", ("login",)),
        ]
    )
    if stage == "steps":
        is_due = at_step(chance.randrange(1, 69))
    else:
        is_due = into_stage(
            stage, chance.uniform(0, {"training": 8, "evaluation": 6}.get(stage, 0))
        )
    return Fault(verb, chance.choice(hosts), is_due, chance.choice([2, 8, 20, 35, 50]))


@release
@pytest.mark.parametrize("seed", range(TRIALS))
def test_a_run_ends_as_an_undisturbed_one(home, spec, calm, record_property, seed):
    chance = random.Random(seed)
    stages = ["steps"] * 6 + ["training"] * 2 + ["evaluation"] * 2
    stages += [chance.choice(["dataset", "compute", "registration"]), "environment"]
    faults = [random_fault(chance, chance.choice(stages))]
    while len(faults) < 1 + seed % 2:
        other = random_fault(chance, chance.choice(stages))
        if (other.verb, other.host) != (faults[0].verb, faults[0].host):
            faults.append(other)
    overrides = [f"compute.launcher={chance.choice(['torchrun', 'srun'])}"]
    overrides += [ELASTIC] if chance.random() < 0.3 else []
    with separate_hosts(chance.random() < 0.5, chance.choice([0, 30])) as hosts:
        trial = Trial(hosts, home, spec, overrides)
        record = trial.carry_out(*faults)
        for fault in filter(lambda fault: fault.began, faults):
            stops_ranks = fault.verb in ("unplug", "cut_power", "kill_rank")
            seconds = trial.seconds_to_notice(fault) if stops_ranks else None
            record_property("fault", json.dumps([fault.verb, fault.host, fault.seconds, seconds]))
        record_property("drained", len(trial.drained))
        assert_undisturbed(trial, record, calm)
