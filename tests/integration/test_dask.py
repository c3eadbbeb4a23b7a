"""The same results from Dask's workers, wherever they run."""

import re
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from distributed import Client

from tests.support import clusters
from tests.support.data import orders
from tests.support.processes import processes_of, venv_beside, wait_for
from tests.support.runs import predicted_on, run_stages
from tests.support.specs import table_spec
from trainway.core.errors import BadInput
from trainway.data.store.versions import Store
from trainway.execution import dask_clusters
from trainway.recipes.data_kinds import register
from trainway.recipes.image.data.shard_packer import pack
from trainway.recipes.image.data.shards import Shards
from trainway.servers.addresses import free_port
from trainway.spec.model import Data
from trainway.targets.worker_plans import plan_for


def add(home, name, source, **settings):
    data = Data(source=str(source), **settings)
    return register(home, name, data, plan=plan_for(home, data.dask, data.workers))


def test_a_local_cluster_packs_the_same_and_leaves_nothing(home, new_home, colours, shards):
    version = add(home, "set", colours)
    there = Shards(
        pack(Store(home), version.digest, ["train", "val"], 12, plan=plan_for(home, "local", 2))
    )
    here = Shards(shards["both"])
    assert all((there.pixels(n) == here.pixels(n)).all() for n in range(57))
    assert (processes_of(home.root), list((home / "scratch").iterdir())) == ([], [])


def test_our_schedulers_refuse_a_client_without_the_key(tmp_path):
    with (
        dask_clusters.start_scheduler("127.0.0.1", tmp_path) as client,
        pytest.raises((OSError, TypeError)),
    ):
        Client(client.scheduler.address.replace("tls", "tcp"), timeout=0.5)


@pytest.mark.release
def test_an_existing_scheduler_whose_workers_lack_trainway(
    home, new_home, colours, tmp_path, monkeypatch
):
    monkeypatch.setattr(dask_clusters, "CONNECT_SECONDS", 0.2)
    port, python = free_port(), venv_beside(tmp_path / "v")
    address = f"tcp://127.0.0.1:{port}"
    with pytest.raises(BadInput, match="No scheduler of Dask answers"):
        add(home, "set", colours, dask=address)
    monkeypatch.setattr(dask_clusters, "CONNECT_SECONDS", 120)
    options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    programs = [["dask_scheduler", f"--port={port}"], ["dask_worker", address, "--no-nanny"]]
    started = [
        subprocess.Popen([python, "-I", "-m", f"distributed.cli.{m}", *more, *options])
        for m, *more in programs
    ]
    try:
        assert (
            add(home, "set", colours, dask=address).digest == add(new_home(), "set", colours).digest
        )
        with Client(address) as client:
            assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1] > 0
    finally:
        for process in started:
            process.kill()
            process.wait()


@pytest.mark.release
def test_workers_queue_on_slurm(home, new_home, colours, tmp_path, on_slurm):
    settings = {"kind": "slurm", "storage": tmp_path, "interface": "lo", "python": sys.executable}
    with pytest.raises(BadInput, match=r"Cannot queue Dask's workers.*partition"):
        add(home, "set", colours, dask=clusters.profile(**settings, partition="nope"))
    site = clusters.profile(**settings, setup=f"touch '{tmp_path}'/on-$SLURMD_NODENAME")
    assert (
        add(home, "set", colours, dask=site, workers=1).digest
        == add(new_home(), "set", colours).digest
    )
    assert len(list(tmp_path.glob("on-node?"))) == 1
    wait_for(lambda: not clusters.queued(), 60)


@pytest.mark.release
def test_xgboost_trains_and_predicts_on_two_nodes(home, tmp_path, on_slurm):
    orders(600).to_csv("t.csv", index=False)
    site = clusters.profile(kind="slurm", storage=tmp_path / "storage")
    spec = table_spec("t.csv", "late", model={"name": "xgboost", "args": {"n_estimators": 20}})
    run = run_stages(home, spec, [f"compute={{target: {site}, nodes: 2, device: cpu}}"])
    assert run.read().metrics["accuracy"] > 0.9
    assert "XGBoost trains on 2 Dask workers" in run.log.path.read_text()
    new = orders(10_500, 1)
    new.drop(columns="late").to_parquet("new.parquet")
    record = predicted_on(site, home, "spec", ["new.parquet"], "out.csv", "compute.nodes=2")
    written = pandas.read_csv("out.csv")
    assert (list(written.id), (written.label == new.late).mean() > 0.9) == (
        list(range(10_500)),
        True,
    )
    ends = Path(record.jobs["predict"].folder).rglob("rank-*.exit.json")
    assert sorted(re.search(r"node\d", end.read_text())[0] for end in ends) == ["node1", "node2"]
