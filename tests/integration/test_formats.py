"""What earlier releases have stored still opens, and what later ones have is refused."""

import json

import pytest

from flows.recovery import Recovery
from tests.support import faults, old_homes
from tests.support.data import write_images
from tests.support.processes import command
from tests.support.runs import drive
from tests.support.training import ALONE
from training.engine.packages import load_package
from trainway.core.errors import BadInput
from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.data.store.versions import Store
from trainway.distributed.checkpoints import store as checkpoints
from trainway.models.registry import Registry
from trainway.pipeline.resume import prepare_to_resume
from trainway.recipes.data_kinds import register
from trainway.recipes.image.data.shards import Shards
from trainway.runs.run import Run
from trainway.runtime.job import Job
from trainway.spec.model import Data
from trainway.targets.kinds import load_profile


@pytest.fixture
def old(tmp_path, monkeypatch):
    home = old_homes.unpack("format-1", tmp_path)
    monkeypatch.setenv("TRAINWAY_HOME", str(home.root))
    return home


def test_an_old_home_opens_and_its_run_goes_on(old, capsys, tmp_path, monkeypatch):
    runs = command(capsys, "runs")
    assert {run["run_id"]: run["status"] for run in runs} == {
        "finished": "succeeded",
        "unfinished": "cancelled",
    }
    store = Store(old)
    assert [sum(store.find(name).splits.values()) for name in store.names()] == [30, 10, 40]
    assert all(store.is_whole(store.find(name)) for name in store.names())
    assert load_profile("hpc", old).modules == ["python"]
    images = write_images(tmp_path / "images", 10)
    assert register(old, "colours", Data(source=str(images))).version == 1
    monkeypatch.chdir(tmp_path)
    ((arguments, recorded),) = old_homes.predictions_of("format-1").items()
    assert command(capsys, "predict", *arguments.split()) == old_homes.nearly(recorded)

    run = Run(old, "unfinished")
    saved = faults.step_saved(run)
    prepare_to_resume(run, [])
    record = drive(run)
    assert 0 < saved == record.attempts[-1].resumed_from_step < record.step == 300
    assert [step for step, _ in faults.curve(run)] == list(range(1, 301))
    assert record.champion.score == Run(old, "finished").read().metrics["accuracy"]
    assert len(Registry(old).versions("colours")) == 2


def newest_checkpoint(file):
    return checkpoints.Store(file.parents[1], ALONE, 1).newest_intact(print)


READERS = {
    "home.json": lambda home, file: Home.open(home.root),
    "runs/finished/run.json": lambda home, file: Run(home, "finished").read(),
    "runs/finished/train/job.json": lambda home, file: Job.read(file.parent),
    "runs/finished/train/output/model/model.json": lambda _, file: load_package(file.parent, "cpu"),
    "runs/unfinished/train/checkpoints/*/complete.json": lambda _, file: newest_checkpoint(file),
    "datasets/versions/colours/1.json": lambda home, file: Store(home).find("colours"),
    "datasets/manifests/*.json": lambda home, file: Store(home).manifest(file.stem),
    "cache/*/shards.json": lambda home, file: Shards(file.parent),
}


def test_a_newer_format_is_refused_and_left_as_it_is(old):
    for pattern, read in READERS.items():
        file = max(old.root.glob(pattern))
        stored = json.loads(file.read_text()) | {"format": 99}
        if file.name == "complete.json":
            del stored["digest"]
            stored["digest"] = digest_of(stored)
        file.write_text(text := json.dumps(stored))
        with pytest.raises(BadInput, match=r"has format 99, .* Upgrade Trainway"):
            read(old, file)
        assert file.read_text() == text


def test_one_unreadable_record_hides_no_other_and_stops_no_server(old, capsys):
    (old / "runs/unfinished/run.json").write_text('{"format": 99}')
    assert [run["run_id"] for run in command(capsys, "runs")] == ["finished"]
    assert command(capsys, "status", "latest")["run_id"] == "finished"
    assert Recovery(old)("http://127.0.0.1:1/api") == []
