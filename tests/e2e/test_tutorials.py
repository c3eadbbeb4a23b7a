"""The tutorials and the notebook, followed as they are written."""

import json
import shutil
import subprocess
from itertools import islice
from pathlib import Path

import pytest

from tests.support.paths import ROOT
from tests.support.tutorials import follow, score_in

pytestmark = pytest.mark.release

CLASSES = {
    "n01440764": "tench",
    "n02102040": "English springer",
    "n02979186": "cassette player",
    "n03000684": "chain saw",
    "n03028079": "church",
    "n03394916": "French horn",
    "n03417042": "garbage truck",
    "n03425413": "gas pump",
    "n03445777": "golf ball",
    "n03888257": "parachute",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "my project").mkdir()
    monkeypatch.chdir(folder)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """It does not exist yet, as on a reader's machine."""
    monkeypatch.setenv("TRAINWAY_HOME", str(folder := tmp_path / "my home"))
    return folder


@pytest.fixture
def photos(project, tmp_path, shared_data):
    archive = shared_data / "imagenette2-160.tgz"
    subprocess.run(["tar", "xf", archive, "-C", tmp_path, "imagenette2-160/val"], check=True)
    val = tmp_path / "imagenette2-160/val"
    for code, name in CLASSES.items():
        (folder := Path("photos", name)).mkdir(parents=True)
        for file in sorted((val / code).iterdir())[:30]:
            shutil.copy(file, folder)
    shutil.copy(sorted((val / "n03028079").iterdir())[30], "new-photo.jpg")


def test_photographs(home, photos):
    _, trained, predicted, listed, served = follow("photographs", home)
    assert score_in(trained, "accuracy") > 0.85 and "Warning" not in trained
    assert "church" in predicted and '"label":"church"' in served.replace(" ", "")
    assert "Not promoted" in listed


def test_detector(home, shared_data):
    subprocess.run(["tar", "xf", shared_data / "bccd.tgz"], check=True)
    cells = Path("BCCD").rename("cells")
    *kept, new = (listed := cells / "ImageSets/Main/test.txt").read_text().split()
    listed.write_text("\n".join(kept))
    (cells / f"Annotations/{new}.xml").unlink()
    (cells / f"JPEGImages/{new}.jpg").rename("new-smear.jpg")
    _, trained, predicted, served = follow("detector", home)
    assert score_in(trained, "map_50") > 0.7 and "Promoted" in trained
    assert "RBC" in predicted and '"box":[' in served and Path("drawn/new-smear.jpg").exists()


def test_script(home, on_slurm, login, tmp_path):
    storage, ssh = tmp_path / "storage", login[0]
    profile = json.dumps({"kind": "slurm", "storage": str(storage), "ssh": ssh})
    hidden = {storage: "/scratch/me/trainway", ssh[-1]: "login.cluster.example"}
    _, here, _, there, listed = follow(
        "script", home, {"~/.trainway/targets/hpc.yaml": profile}, hidden
    )
    assert "ranks per node 2" in here and "nodes 2" in there and "Not promoted" in there
    assert min(score_in(here, "val_accuracy"), score_in(there, "val_accuracy")) > 0.95
    assert listed.count("succeeded") == 1


def test_chat(home, shared_data):
    with (shared_data / "gsm8k/train.jsonl").open() as problems:
        Path("math.jsonl").write_text("".join(islice(problems, 200)))
    _, trained, answered = follow("chat", home)
    assert score_in(trained, "loss") < 1.1 and "pencils" in answered.partition('"text"')[2]


def test_own_code(home, photos):
    focal, upright, predicted = follow("own-code", home)
    assert score_in(focal, "accuracy") > 0.85 and score_in(upright, "accuracy") > 0.5
    assert [line.split()[-1] for line in predicted.splitlines()[-2:]] == ["0", "90"]


def test_pipeline(home, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    first, second, card = follow("pipeline", home)
    assert first.splitlines() == [
        "prepare.yaml succeeded pictures:1",
        "pretrain.yaml succeeded pretrain/1",
        "finetune.yaml succeeded finetune/1 pretrain/1",
    ]
    assert [line.split()[1] for line in second.splitlines()] == ["skipped", "skipped", "succeeded"]
    assert "finetune/1, finetune/2" in card


def test_the_notebook(home):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples/python_api.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=900).execute()
    assert "The weights are the same" in notebook.cells[-1].outputs[-1].text
