"""What a release has stored goes on working. `tests.support.record_release` made the homes."""

import json
import platform
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx
import pytest

from tests.support import faults, old_homes, record_release
from tests.support.data import write_images
from tests.support.interface import keys_in
from tests.support.old_homes import nearly
from tests.support.processes import cli, command, servers_up, wait_for
from tests.support.runs import drive, edit_record, run_stages, stored_record
from trainway import Client
from trainway.core.errors import BadInput
from trainway.core.files import digest_of, read_json
from trainway.data.store.versions import Store
from trainway.environments import snapshots
from trainway.environments.installed import installed_packages
from trainway.models.packages import weights_sha256
from trainway.pipeline.start import open_run
from trainway.recipes.data_kinds import register
from trainway.runs.record import Record
from trainway.runs.run import Run
from trainway.runs.run_index import all_runs
from trainway.spec.migrations import migrate_spec
from trainway.spec.model import Data

FIRST, *LATER = old_homes.RELEASES


# The first release differs most from today's code, so it is the one that every change is tested on.
@pytest.fixture(params=[FIRST, *(pytest.param(one, marks=pytest.mark.release) for one in LATER)])
def release(request):
    return request.param


@pytest.fixture
def old(release, tmp_path, monkeypatch):
    """The release's home. The test works in the folder of its specs and data."""
    home = old_homes.unpack(release, tmp_path)
    monkeypatch.setenv("TRAINWAY_HOME", str(home.root))
    monkeypatch.chdir(tmp_path / "project")
    return home


@pytest.mark.parametrize("release", old_homes.RELEASES)
def test_its_home_opens(old, release, capsys):
    calls = record_release.CALLS | ({} if release == FIRST else record_release.LATER_CALLS)
    statuses = {run["run_id"]: run["status"] for run in command(capsys, "runs")}
    assert statuses == dict.fromkeys(calls, "succeeded") | {
        "skipped": "skipped",
        "failed": "failed",
        "interrupted": "interrupted",
    }
    assert [r for r in statuses if r not in command(capsys, "status", r, as_json=False)] == []
    assert "[train rank 0] step 1/" in command(capsys, "logs", "image", as_json=False)
    store = Store(old)
    count = {FIRST: 4, LATER[0]: 5}.get(release, 7)
    assert [store.is_whole(store.find(name)) for name in store.names()] == [True] * count


@pytest.mark.parametrize("release", LATER[1:])
def test_its_boxes_and_its_corrections_outlast_another_registration(old):
    data = Client(old.root, quiet=True).data
    for source, name, number in (("coco", "boxes", 1), ("images", "corrected", 2)):
        stored, again = data.get(name), data.register(source, name=name)
        assert (again.version, again.digest) == (number, stored.digest)


@pytest.mark.parametrize("release", LATER)
def test_its_own_recipe_predicts_and_its_annotations_are_found(old, capsys):
    shutil.move("own/a.txt", ".")
    shutil.rmtree("own")
    (row,) = command(capsys, "predict", "sums@champion", "a.txt")
    assert row["sum"] == pytest.approx(2, abs=0.2)
    client = Client(old.root)
    (found,) = client.runs.search("first", where=["team=vision"])
    assert (found.id, found["name"], found["note"]) == ("image", "the first", "Why it ran.")
    assert "colours" in client.models.card("colours@champion").markdown()


@pytest.mark.parametrize("release", [FIRST])
def test_its_model_gets_a_reference_for_drift_from_its_dataset(old):
    client = Client(old.root)
    name = client.runs.get("image").model.name
    found = client.drift(name, write_images(Path("new"), 20, seed=5, classes=["red"]))
    assert "predicted class" in [shift.name for shift in found.details]
    shutil.rmtree(old / "datasets")
    assert client.drift(name, "new").to_dict() == found.to_dict()
    with pytest.raises(BadInput, match=r"is not in this home.*--reference"):
        client.drift(client.runs.get("tabular").model, "new")


def test_every_record_is_stored_again_with_all_its_values(old):
    files = list(old.root.glob("runs/*/run.json"))
    assert len(files) > len(record_release.CALLS)
    for file in files:
        stored = read_json(file)
        again = json.loads(Record.model_validate(stored).to_json())
        stored["spec"] = migrate_spec(stored["spec"])
        assert {key: again[key] for key in stored} == stored, file


def test_its_commands_print_every_key_that_they_did(old, release, capsys):
    before = old_homes.interface_of(release)["json"]
    now = record_release.printed_keys(partial(command, capsys))
    # A spec now shows only the settings that apply, and under today's keys.
    gone = {key for line in now for key in set(before[line]) - set(now[line])}
    assert {key for key in gone if not key.startswith("spec.")} == set()


@pytest.mark.parametrize(
    ("name", "source", "label", "kind"),
    [
        ("colours", "images", None, "images"),
        ("orders", "orders.csv", "late", "table"),
        ("lines", "lines.txt", None, "text"),
    ],
)
def test_its_datasets_keep_their_digests(old, new_home, name, source, label, kind):
    data, stored = Data(source=str(Path(source).absolute()), label=label), Store(old).find(name)
    # A new home has no cache of what the release found in these files.
    for home in (new_home(), old):
        again = register(home, name, data, kind)
        assert (again.version, again.digest) == (1, stored.digest)


def test_its_champions_give_the_predictions_that_they_did(old, release, capsys):
    for arguments, recorded in old_homes.predictions_of(release).items():
        assert command(capsys, "predict", *arguments.split()) == nearly(recorded), arguments


@pytest.mark.parametrize(
    ("spec", "run_id"),
    [
        ("colours.yaml", "image"),
        ("orders.yaml", "tabular"),
        pytest.param("lines.yaml", "language", marks=pytest.mark.release),
    ],
)
def test_its_champion_is_scored_beside_a_new_model(old, spec, run_id):
    record, champion = run_stages(old, spec).read(), Run(old, run_id).read()
    assert (record.model.version, record.champion.version) == (2, 1)
    assert record.champion.score == pytest.approx(champion.gate.score, rel=1e-4)


def test_its_interrupted_run_resumes_on_its_own_code_to_the_same_weights(old, release, tmp_path):
    # In a second copy, the job's script as the release wrote it trains from the start.
    undisturbed = old_homes.unpack(release, tmp_path / "again") / "runs/interrupted/train"
    for folder in ("attempts", "checkpoints"):
        shutil.rmtree(undisturbed / folder)
    subprocess.run(["sh", undisturbed / "job.sh"], check=True, timeout=400)
    # Rounding differs between processors, so the stored checkpoints give way to this one's.
    run = Run(old, "interrupted")
    for checkpoint in run.folder.glob("train/checkpoints/*/complete.json"):
        shutil.rmtree(checkpoint.parent)
        shutil.copytree(undisturbed / "checkpoints" / checkpoint.parent.name, checkpoint.parent)
    saved, snapshot = faults.step_saved(run), stored_record(run)["library"]

    resumed = cli("resume", "interrupted")
    assert 0 < saved == resumed["attempts"][-1]["resumed_from_step"] < resumed["step"] == 400
    weights = weights_sha256(undisturbed / "output/model/weights.safetensors")
    assert (resumed["status"], resumed["model"]["weights_sha256"]) == ("succeeded", weights)
    assert Path(read_json(run.folder / "train/job.json")["library"]).name == snapshot
    assert [step for step, _ in faults.curve(run)] == list(range(1, 401))
    assert resumed["champion"]["version"] == 1


def test_its_schedule_fires(old, release, capsys):
    def fired():
        return [run for run in all_runs(old) if run.id not in earlier]

    earlier = {run.id for run in all_runs(old)}
    stored = read_json(Path("deployment.json"))
    with servers_up(old.root) as urls:
        api = urls["prefect"]
        flow = httpx.get(f"{api}/flows/name/retrain").raise_for_status().json()
        httpx.post(f"{api}/deployments/", json=stored | {"flow_id": flow["id"]}).raise_for_status()
        (run, *_) = wait_for(fired, 400)
        cli("schedule", "pause", "often")
        wait_for(lambda: run.read().exit_status is not None, 400)
        listed = cli("schedule", "list")
    ended = command(capsys, "status", run.id)
    assert (ended["flow"], ended["status"], ended["step"]) == ("retrain", "succeeded", 30)
    settings = run.spec.flat()
    assert (settings["train.validate"], list(settings["train.progressive_sizes"])) == (False, [6])
    (often,) = (one for one in listed if one["name"] == "often")
    assert often["active"] is False
    assert often["overrides"] == ["train.validate=false", "train.progressive_sizes=[6]"]
    printed = old_homes.interface_of(release)["json"]["schedule list"]
    assert set(printed) - keys_in(listed) == set()


def as_if_trained_here(run, **versions):
    """Give a run the environment that the release would have recorded here, but for `versions`."""
    pins = dict(pin.split("==") for pin in installed_packages()) | versions
    packages = [f"{name}=={version}" for name, version in pins.items() if version]
    python = [sys.implementation.name, platform.python_version(), sys.platform, platform.machine()]
    digest, stored = digest_of([python, packages]), stored_record(run)
    (run.folder / "packages.txt").write_text("".join(f"{pin}\n" for pin in packages))
    edit_record(
        run,
        environment=stored["environment"] | {"digest": digest},
        basis=stored["basis"] | {"environment": digest},
    )


def test_an_upgrade_of_trainway_alone_retrains_nothing(old, monkeypatch):
    files = snapshots.library_files()  # which may still be the newest release's
    upgraded = files | {"trainway/added.py": files["trainway/__init__.py"]}
    monkeypatch.setattr(snapshots, "library_files", lambda: upgraded)
    as_if_trained_here(Run(old, "image"), trainway="0.0.1", cyclopts=None)  # a new dependency
    record = drive(open_run(old, "colours.yaml", flow="retrain"))
    assert (record.status, record.jobs) == ("skipped", {})
    assert "the run image" in record.skipped


def test_an_upgrade_of_another_package_retrains(old):
    as_if_trained_here(Run(old, "image"), trainway="0.0.1", torch="2.0.0")
    run = open_run(old, "colours.yaml", flow="retrain")
    assert drive(run).status == "succeeded"
    (changed,) = (line for line in run.log.path.read_text().splitlines() if "Changed since" in line)
    assert changed.endswith("environment.")
