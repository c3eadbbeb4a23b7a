"""Jobs that are forks of a preloader, beside those that are started anew."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.data import write_images
from tests.support.runs import run_stages
from tests.support.specs import small
from trainway.core.caches import read_cached, write_cached
from trainway.execution import preloading
from trainway.pipeline import cpu_layout
from trainway.runtime.job import Job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux")
REPORTS = """
import json, os, signal, sys, torch, huggingface_hub.constants, trainway
from torch import nn

class Net(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(0.2), nn.Flatten(), nn.Linear(288, num_classes))
        if attempt := os.environ.get("TRAINWAY_ATTEMPT_DIR"):
            seen = [torch.get_num_threads(), huggingface_hub.constants.HF_HOME, trainway.__file__, os.getcwd()]
            seen += [str(signal.getsignal(signal.SIGCHLD)), list(signal.pthread_sigmask(signal.SIG_BLOCK, []))]
            json.dump(seen, open(f"{attempt}/seen-{os.environ['RANK']}.json", "w"))
"""


def launchers_of(run):
    return {Job.read(file.parent).launcher for file in run.folder.glob("*/job.json")}


@pytest.mark.parametrize(("ranks", "threads"), [(2, 1), (1, 2)])
def test_a_fork_sees_and_learns_what_a_new_process_does(
    home, colours, tmp_path, monkeypatch, ranks, threads
):
    (tmp_path / "reports.py").write_text(REPORTS)
    own = (
        "model.name=reports:Net",
        f"compute.processes_per_node={ranks}",
        f"compute.threads={threads}",
    )
    settings = small(colours, *own, f"env.HF_HOME={tmp_path}/hub")
    forked = run_stages(home, "digits", settings)
    monkeypatch.setenv(preloading.VARIABLE, "0")
    started = run_stages(home, "digits", settings)
    assert launchers_of(forked) == {"fork"} and "fork" not in launchers_of(started)
    assert forked.read().model.weights_sha256 == started.read().model.weights_sha256
    seen, usual = (
        (run.folder / f"train/attempts/0001/seen-{ranks - 1}.json")
        .read_text()
        .replace(run.id, "RUN")
        for run in (forked, started)
    )
    assert seen == usual
    assert json.loads(seen)[:3] == [
        threads,
        f"{tmp_path}/hub",
        f"{forked.library}/trainway/__init__.py",
    ]


def test_one_preloader_serves_a_run_and_its_loss_costs_only_time(home, colours, monkeypatch):
    run_stages(home, "digits", small(colours))
    (preloader,) = preloading._current
    run_stages(home, "digits", small(colours, "train.seed=1"))
    assert preloading._current == [preloader]
    monkeypatch.setattr("trainway.recipes.image.driver.ImageDriver.libraries", ("no_such_library",))
    assert run_stages(home, "digits", small(colours)).read().status == "succeeded"
    (failed,) = preloading._current
    preloading.start(failed.modules, {})
    assert preloading._current == [failed]


def test_a_spec_that_asks_something_of_torchrun_gets_it(home, colours):
    run = run_stages(
        home, "digits", small(colours, "compute.launcher_args=[--monitor-interval=0.1]")
    )
    assert Job.read(run.folder / "train").launcher == "torchrun"


def test_a_command_begins_with_the_imports_of_its_last_time(home):
    program = (
        "from trainway.execution import preloading as p; import sys; p.start_as_before(['train', 'a'])\n"
        "print([one.modules for one in p._current]); sys.argv[1:] and p.start(sys.argv[1:], {})"
    )
    (home / "cache").mkdir(exist_ok=True)
    printed = [
        subprocess.check_output([sys.executable, "-c", program, *needed], text=True).strip()
        for needed in (["csv"], [], [])
    ]
    assert printed == ["[]", "[['csv']]", "[]"]


def test_a_long_run_of_a_small_network_takes_the_layout_that_was_timed_once(
    home, tmp_path, monkeypatch
):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    monkeypatch.setattr(cpu_layout, "MIN_STEPS", 4)
    monkeypatch.setattr(cpu_layout, "MAX_WAITING", 1)  # Other tests share the cores.
    own = "compute.processes_per_node=auto", "train.batch_size=32", "train.epochs=2"
    settings = small(write_images(tmp_path / "images", 24), *own)
    run_stages(home, "digits", [*settings, "train.max_steps=3"])
    assert not list(home.root.glob("cache/layouts-*"))
    first = run_stages(home, "digits", settings).read().compute.processes_per_node
    (file,) = home.root.glob("cache/layouts-*")
    assert len(read_cached(file)) == 2 and min(read_cached(file)) > 0 and first in (1, 2)
    chosen = []
    for seconds in ([1, 0.5], [1, 0.99]):
        write_cached(file, seconds)
        chosen.append(run_stages(home, "digits", settings).read().compute.processes_per_node)
    assert sorted(chosen) == [1, 2]
