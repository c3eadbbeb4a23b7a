"""What happens to a run after it has ended: its card, reproducing it, comparing it, and deleting it."""

import shutil
from pathlib import Path

import pytest

from tests.support import recipes
from tests.support.data import write_images, write_wheel
from tests.support.plugins import write_plugins
from tests.support.runs import drive, edit_record, run_stages
from tests.support.specs import project, small
from trainway.client.api import Client
from trainway.core.errors import BadInput, TrainwayError
from trainway.models.registry import Registry
from trainway.pipeline.reproduce import open_reproduction
from trainway.pipeline.start import open_run

SCRIPT = """
import os, pathlib, sys
output = pathlib.Path(sys.argv[1])
(output / "model.pkl").write_text({weights})
(output / "metrics.json").write_text('{{"accuracy": {accuracy}}}')
"""


def script_run(home, folder, weights="'same'", accuracy=0.5, **spec):
    settings = {"script": {"command": "python train.py {output}"}, "name": "own"} | spec
    return run_stages(
        home, project(folder, SCRIPT.format(weights=weights, accuracy=accuracy), **settings)
    )


def test_a_run_is_reproduced_when_its_folder_and_caches_have_gone(home, tmp_path):
    (folder := tmp_path / "project").mkdir()
    write_images(write_plugins(folder) / "images", 8)
    settings = {"data": {"source": "images"}, "model": {"name": "small-cnn"}}
    settings["train"] = {"epochs": 2, "batch_size": 8, "image_size": 8, "loss": "tasks:focal"}
    original = run_stages(home, recipes.write_spec(folder, "image", settings, 1))
    for gone in (folder, home / "cache"):
        shutil.rmtree(gone)
    again = drive(open_reproduction(home, original.id))
    assert (again.reproduction.same_weights, again.reproduction.differences) == (True, [])
    assert (again.model, len(Registry(home).versions("spec"))) == (None, 1)

    card = Client().models.card("spec@champion")
    assert (list(card.per_class), card.data["Dataset"]) == (["blue", "green", "red"], "spec:1")
    shutil.rmtree(original.folder)  # as for a colleague, whose home lacks the run
    assert Client().models.card("spec/1") == card
    assert all(part in card.markdown() for part in ("first champion", "| red |", "models:/spec/1"))


def test_a_reproduction_says_what_differed(home, tmp_path):
    original = script_run(home, tmp_path / "project", "os.urandom(8).hex()")
    packages = original.folder / "packages.txt"
    packages.write_text(packages.read_text().replace("\nnumpy==", "\nnumpy==0."))
    pins = open_reproduction(home, original.id).spec.environment.requirements
    assert Path(pins).read_text().startswith("numpy==0.")
    found = drive(open_reproduction(home, original.id, current_packages=True)).reproduction
    assert found.same_weights is False
    assert "numpy was 0." in found.differences[0] and "seeds" in found.differences[1]


@pytest.mark.release
def test_a_built_environment_is_used_when_its_requirements_have_gone(home, tmp_path):
    (folder := tmp_path / "project").mkdir()
    environment = {"requirements": str(write_wheel(folder, "WEIGHTS = 'w'")), "inherit": True}
    original = script_run(home, folder, "__import__('my_nets').WEIGHTS", environment=environment)
    shutil.rmtree(folder)
    assert drive(open_reproduction(home, original.id)).reproduction.same_weights


def test_runs_are_compared_by_their_code_and_named_in_mlflow(home, tmp_path):
    first, second = (
        script_run(home, tmp_path / "project", accuracy=score) for score in (0.5, 0.75)
    )
    comparison = Client().runs.compare([first.id, second.id])
    assert (comparison.scores(), comparison.environment()) == ({"accuracy": [0.5, 0.75]}, {})
    assert [
        line[0] for line in comparison.code()["train.py"].splitlines() if "accuracy" in line
    ] == ["-", "+"]
    Client().runs.get(first.id).annotate("best", {"team": "a"}, "why")
    found = Registry(home).client.get_run(first.read().mlflow.run_id)
    assert (
        found.info.run_name,
        found.data.tags["team"],
        found.data.tags["mlflow.note.content"],
    ) == ("best", "a", "why")


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("store", ["home", "team"])
def test_deleting_goes_from_model_to_data_and_can_be_cut_off_anywhere(
    store, home, tmp_path, request
):
    request.getfixturevalue(store)
    client, storage = Client(), tmp_path / "storage"
    (profile := tmp_path / "target.yaml").write_text(f"{{kind: local, storage: {storage}}}")
    settings = {
        "data": {"source": str(write_images(tmp_path / "images", 2))},
        "compute": {"target": str(profile)},
    }
    run = script_run(home, tmp_path / "project", **settings, name=(name := f"doomed-{store}"))
    tracked = run.read().mlflow.run_id
    for kind, given, words in (
        ("run", run.id, "was made by"),
        ("dataset", name, "was trained on"),
        ("model", name, "is the champion"),
    ):
        with pytest.raises(BadInput, match=words):
            client.delete(kind, given)
    client.models.retire(name)
    for kind, given in (("model", name), ("run", run.id), ("dataset", name)):
        while len(items := client.delete(kind, given, dry_run=True).items) > 1:
            for item in items[:-1]:  # as if it were killed before its last step
                item.remove()
            if len(client.delete(kind, given, dry_run=True).items) == len(items):
                break
        assert client.delete(kind, given).is_done
    assert (name in client.models.names(), client.runs.list(), client.data.list()) == (
        False,
        [],
        [],
    )
    assert (
        files_in(storage / "runs")
        == files_in(home / "datasets/objects")
        == files_in(home / "mlflow/artifacts")
        == []
    )
    active = Registry(home).client.search_runs(
        [one.experiment_id for one in Registry(home).client.search_experiments()]
    )
    assert tracked not in [one.info.run_id for one in active]
    assert len(files_in(tmp_path / "images")) == 6


def test_a_live_run_and_its_data_are_kept_and_shared_files_stay(home, tmp_path):
    client, images = Client(), write_images(tmp_path / "images", 4)
    client.data.register(images, "pets")
    write_images(images, 1, seed=3, prefix="new")
    client.data.register(images, "pets")
    run = open_run(home, "digits", None, small("pets:2"))
    for kind, name, words in (("run", run.id, "still going"), ("dataset", "pets:2", "is using")):
        with pytest.raises(BadInput, match=words):
            client.delete(kind, name)
    edit_record(run, status="cancelled")
    client.delete("dataset", "pets:2")
    assert len(files_in(home / "datasets/objects")) == 12
    assert client.data.register(images, "pets").version == 3  # A number is never another's.


def test_an_operation_reports_its_result_its_error_or_that_it_was_cut_off(home, tmp_path):
    operations = Client().operations
    failing = operations.start("register", "b", source="absent.zip", name="b")
    started = operations.start(
        "register", "a", source=str(write_images(tmp_path / "a", 3)), name="a"
    )
    with pytest.raises(BadInput, match="still going"):
        operations.start("register", "a", source="other", name="a")
    assert Client().operations.get("register", "a").result()["version"] == 1
    with pytest.raises(TrainwayError, match="absent"):
        failing.result()
    (started.folder / "outcome.json").unlink()
    with pytest.raises(TrainwayError, match="cut off"):
        started.result()


def test_a_run_that_stays_tells_of_its_deleted_model_and_data(home, tmp_path):
    client, data = Client(), {"source": str(write_images(tmp_path / "images", 2))}
    run = script_run(home, tmp_path / "project", data=data, name="pets")
    assert "trainway.predict" not in client.models.card("pets/1").loading
    with pytest.raises(BadInput, match=f"newest with that name is {run.id}"):
        client.runs.get("pets")
    client.models.retire("pets")
    client.delete("model", "pets")
    assert (
        f"1 run on it can no longer be reproduced: {run.id}."
        in client.delete("dataset", "pets").notes
    )
    assert run.read().warnings[-2:] == [
        "Its model, pets/1, has been deleted.",
        "Its dataset, pets:1, has been deleted.",
    ]
    assert client.delete("run", run.id, dry_run=True).notes == []
