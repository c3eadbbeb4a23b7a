"""Sizes and profiles of the targets without a scheduler."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support import clusters
from tests.support.errors import raises
from trainway.environments.definition import define
from trainway.maintenance.site_report import redact_report
from trainway.runtime.agent_files import AgentFiles
from trainway.runtime.job import Job, Topology
from trainway.runtime.reservations.survey import Survey, survey
from trainway.runtime.reservations.tickets import Ticket, run_key
from trainway.spec.issues import InvalidSpec
from trainway.spec.model import Compute, Environment, Train
from trainway.targets import foreground_jobs
from trainway.targets.kinds import load_profile, open_target
from trainway.targets.machine import MachineProfile
from trainway.targets.ssh import agent
from trainway.targets.ssh.placement import choose_hosts
from trainway.targets.ssh.settings import SshProfile, destination_of
from trainway.targets.topology import Node, choose

SERVER = Node(64, 512 * 2**30, "cuda", 8, is_shared=True, busy_devices=5)


def shape(compute=None, train=None, **limits):
    compute = Compute(**compute or {})
    node = MachineProfile(kind="local", **limits).part_of(SERVER, compute)
    chosen, _ = choose(compute, Train(batch_size=512, **train or {}), node, samples_per_device=16)
    return chosen.processes_per_node, chosen.threads


def test_each_gpu_comes_with_its_share_of_the_cores():
    assert shape() == (8, 8)  # of which its runner takes those that are free by then
    assert shape({"processes_per_node": 1}) == (1, 8)
    assert shape({"processes_per_node": 1, "threads": 32}, max_gpus=2) == (1, 32)


def test_a_run_that_cannot_start_on_fewer_gpus_plans_for_the_free_ones():
    assert shape(train={"strategy": "fsdp"}) == shape(train={"batch_size_per_process": 8}) == (3, 8)
    assert shape(train={"strategy": "fsdp"}, max_gpus=2) == (2, 8)


def test_a_profile_caps_auto_and_refuses_more():
    assert shape(max_gpus=2) == (2, 8)
    assert shape({"device": "cpu", "processes_per_node": 1}, max_cores=12) == (1, 12)
    for compute, limit in [
        ({"processes_per_node": 3}, {"max_gpus": 2}),
        ({"processes_per_node": 2, "threads": 7}, {"max_cores": 12}),
        ({"memory": "65G"}, {"max_memory": "64G"}),
    ]:
        with raises("target.above_profile_limit", *limit):
            shape(compute, **limit)
    with raises("target.too_little_memory", "1T", "512.0G"):
        shape({"memory": "1T"})


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("box", ("box",)),
        ("ssh", ("ssh",)),
        (
            "ssh root@203.0.113.7 -p 2222 -i '/my keys/id'",
            ("-p", "2222", "-i", "/my keys/id", "root@203.0.113.7"),
        ),
        ("-4 -p2222 -J gate box", ("-4", "-p2222", "-J", "gate", "box")),
        ("ssh://me@box:2222", ("ssh://me@box:2222",)),
    ],
)
def test_a_host_is_written_as_ssh_takes_it(entry, words):
    assert destination_of(entry) == words


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"hosts": []}, "at least one"),
        ({"hosts": "a, b"}, "name one host"),
        ({"hosts": ["box -p"]}, "name one host"),
        ({"hosts": ["a", "ssh a"]}, "twice"),
        ({"storage": "~/trainway"}, "full path"),
        ({"python": "~/venv/bin/python"}, "full path"),
        ({"partition": "gpu"}, "no effect"),
    ],
)
def test_a_mistake_in_a_profile_is_named(home, settings, named):
    file = clusters.profile(**{"kind": "ssh", "hosts": "box", "storage": "/data"} | settings)
    with pytest.raises(InvalidSpec, match=named):
        load_profile(file, home)


def test_a_report_names_no_host():
    text = redact_report("ws9 and ann", {"hosts": ["-p 2222 ann@ws9"]}, SshProfile.private_keys)
    assert text == "<hosts> and <hosts>"


def test_a_job_goes_to_the_hosts_on_which_it_starts_soonest():
    def host(gpus, *held, state="running", run="other"):
        ids, tickets = list(map(str, range(gpus))), []
        if held:
            tickets.append(Ticket("a", run_key(run), gpu_ids=list(held), state=state))
        return Survey(8, 1000, "Linux", "x86_64", True, ids, "580", {}, tickets, [])

    def chosen(nodes, gpus, fewer=False):
        asked = {"name": "b", "priority": 0, "reserves_cores": False, "takes_all_visible": False}
        options = {"reservation": asked | {"takes_fewer_gpus": fewer}}
        job = Job("run", "train", "", "", "", [], Topology(nodes, gpus, 1, "cuda"), options=options)
        return choose_hosts(job, hosts)

    hosts = {"full": host(4, "0", "1", "2", "3"), "small": host(1), "half": host(4, "0", "1")}
    assert chosen(1, 1) == ["small"]
    assert chosen(1, 4, fewer=True) == ["half"]
    assert chosen(3, 2) == ["half", "full"]
    hosts["kept"] = host(4, "0", "1", "2", "3", state="kept", run="run")
    assert chosen(1, 1) == ["kept"]


def test_a_command_on_the_cpu_can_be_launched(monkeypatch):
    monkeypatch.setenv("TORCH_DEVICE", "cpu")
    assert not foreground_jobs.plan(["true"], 2, None, None).options["reservation"]["shares_gpus"]


def test_a_heartbeat_always_shows_its_hosts_address(tmp_path, monkeypatch):
    monkeypatch.setenv("SSH_CONNECTION", "10.0.0.1 5000 10.0.0.2 22")
    files = AgentFiles(tmp_path, 1, "1")
    agent._write_beat(files, -1)
    with ThreadPoolExecutor() as pool:
        beating = pool.submit(lambda: [agent._write_beat(files, beat) for beat in range(300)])
        while not beating.done():
            assert agent._read_beat(files, 1).split()[1:] == ["10.0.0.2", socket.gethostname()]


def test_an_environment_is_built_again_for_a_host_with_another_python(home):
    profile = SshProfile(kind="ssh", hosts=["box"], storage="/workspace")
    environments = open_target(profile, home, offline=True).environments
    definition, before = define(Environment(), ["numpy"], home), survey(with_gpus=False)
    after = replace(before, python="/opt/conda/bin/python3.12 3.12")
    built = [
        environments._resolve(definition, hosts)[1] for hosts in ([before], [before] * 2, [after])
    ]
    assert built[0] == built[1] != built[2]
