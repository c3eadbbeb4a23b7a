"""Each file of a home is emptied, truncated and garbled in turn. One fault must stay one fault."""

import json
import shutil

import pytest

from app.cli.main import main
from tests.support.damage import DAMAGES
from tests.support.processes import wait_for
from tests.support.runs import drive, run_stages, submit_and_leave
from tests.support.specs import project
from trainway.core.errors import DamagedFile
from trainway.models.registry import Registry
from trainway.pipeline.resume import prepare_to_resume
from trainway.pipeline.start import open_run
from trainway.runs.run import Run
from trainway.tracking import mlflow_store

SCRIPT = """
import pathlib, sys
from trainway.runtime.events import EventLog
for step in (1, 2, 3):
    EventLog.of_this_job().write("metrics", step=step, values={"n": step})
pathlib.Path(sys.argv[1], "model.bin").write_text(pathlib.Path(sys.argv[2], "a.txt").read_text())
"""


@pytest.fixture
def used_home(home, tmp_path):
    """It has a finished run, and one that lost its driver while its job went on."""
    (tmp_path / "set").mkdir()
    (tmp_path / "set/a.txt").write_text("the data, which becomes the weights")
    settings = {
        "script": {"command": "python train.py {output} {data}"},
        "data": {"source": str(tmp_path / "set")},
    }
    spec = str(project(tmp_path / "own", SCRIPT, **settings, name="m"))
    finished, interrupted = run_stages(home, spec), open_run(home, spec)
    folder, job_id = submit_and_leave(interrupted, "running")
    wait_for(lambda: interrupted.target.scheduler.status(folder, job_id).state.is_final)
    return finished, interrupted


def stored_files(home):
    """Of the copy of Trainway's own code, two will do."""
    files = sorted(path for path in home.root.rglob("*") if path.is_file() and path.stat().st_size)
    library = [
        path for path in files if {"trainway", "training"} & set(path.relative_to(home.root).parts)
    ]
    runner = [path for path in library if path.name.startswith("runner.")]
    return [path for path in files if path not in library or path in runner]


@pytest.mark.parametrize(
    "damage", [pytest.param(name, marks=pytest.mark.release) for name in DAMAGES]
)
def test_a_damaged_file_is_rebuilt_or_named(used_home, tmp_path, capsys, damage):
    finished, interrupted = used_home
    home, weights = finished.home, finished.read().model.weights_sha256
    main(["runs"])
    saved, faults = shutil.copytree(home.root, tmp_path / "saved"), {}

    def problem(file):
        """The error that neither names the file nor is a sentence."""
        for words in (
            ["runs"],
            ["data", "list"],
            ["models", "list"],
            ["clean", "--dry-run"],
            ["status", finished.id],
            ["status", interrupted.id],
            ["logs", finished.id],
        ):
            capsys.readouterr()
            if main([*words, "--json"]):
                cause = json.loads(capsys.readouterr().out)["error"]["cause"]
                may_fail = words[0] not in ("runs", "data") and "damaged" in cause
                if not (may_fail and file.name in cause):
                    return f"{words[0]}: {cause}"
        try:
            registry = Registry(home)
            model = registry.download(registry.find("m/1")) / "data/model/model.bin"
            assert model.read_text() == "the data, which becomes the weights"
            prepare_to_resume(run := Run(home, interrupted.id), [])
            record = drive(run)
        except DamagedFile as error:
            return None if file.name in error.cause or "artifacts" in file.parts else error.cause
        # What the script has left is its own, and Trainway cannot know what it should be.
        return (
            None
            if record.model.weights_sha256 == weights or "output" in file.parts
            else "other weights"
        )

    for file in stored_files(home):
        mlflow_store.connect(
            home, mlflow_store.home_store_uri(home)
        )._tracking_client.store.engine.dispose()
        Registry(home).client._get_registry_client().store.engine.dispose()
        mlflow_store.connect.cache_clear()
        DAMAGES[damage](file)
        try:
            faults[str(file.relative_to(home.root))] = problem(file)
        except Exception as error:  # noqa: BLE001 (all are shown together)
            faults[str(file.relative_to(home.root))] = repr(error)
        shutil.rmtree(home.root)
        shutil.copytree(saved, home.root)
    assert len(faults) > 40
    assert {name: fault for name, fault in faults.items() if fault} == {}
