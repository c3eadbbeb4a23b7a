"""Runs that build on registered models, datasets and files, and runs that make datasets."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

from tests.support.data import orders, write_images
from tests.support.errors import raises
from tests.support.paths import BIN
from tests.support.runs import drive, evaluated, model_files, predicted, run_stages, run_up_to
from tests.support.specs import project, table_spec
from tests.support.targets import profile_for
from trainway.client.api import Client
from trainway.data.store.versions import Store
from trainway.models.registry import Registry
from trainway.pipeline.reproduce import open_reproduction
from trainway.pipeline.resume import prepare_to_resume
from trainway.pipeline.start import open_run

# Its model is the text of all that it was given.
JOIN = """
import json, pathlib, sys
paths = [pathlib.Path(word) for word in sys.argv[2:]]
files = [file for path in paths for file in (sorted(path.rglob("*.txt")) if path.is_dir() else [path])]
text = "+".join(file.read_text() for file in files)
pathlib.Path(sys.argv[1], "model.pkl").write_text(text)
json.dump({"accuracy": 0.5 + len(text) / 100}, open("metrics.json", "w"))
"""
COPY = "import shutil, sys\nshutil.copytree(sys.argv[1], sys.argv[2], dirs_exist_ok=True)"
LOADER = "def load(path):\n    return lambda texts: [open(path).read() for _ in texts]\n"


def joining(name, uses, **more):
    command = " ".join(["python train.py {output}", *(f"{{{key}}}" for key in uses)])
    script = {"command": command, "uses": uses}
    return str(
        project(Path(name), JOIN, name=name, script=script, gate={"confidence": None}, **more)
    )


def teach(home, text):
    """Register a version of `teacher` that holds this text. A longer one becomes the champion."""
    spec = joining("teacher", {"words": "../words.txt"})
    Path("words.txt").write_text(text)
    return run_stages(home, spec)


def text_of(home, model):
    return model_files(home, str(model))["model.pkl"].read_text()


def retrain(home, spec, *overrides):
    return drive(open_run(home, str(spec), None, overrides, flow="retrain"))


def add_notes(home, text):
    Path("notes").mkdir(exist_ok=True)
    Path("notes/a.txt").write_text(text)
    return Client(home.root).data.register("notes", "notes", kind="files")


def test_aliases_are_pinned_and_what_a_model_builds_on_is_kept(home):
    client = Client(home.root)
    teach(home, "one")
    add_notes(home, "n1")
    Path("sizes.csv").write_text("s")
    uses = {"teacher": "teacher@champion", "extra": "notes:latest", "sizes": "../sizes.csv"}
    spec = joining("student", uses)
    run = open_run(home, spec)
    assert teach(home, "three").read().model.promoted
    add_notes(home, "n2")
    with raises("delete.in_use_by_run", run.id):
        client.delete("model", "teacher/1")
    with raises("delete.in_use_by_run", run.id):
        client.delete("dataset", "notes:1")
    record = drive(run)
    assert (text_of(home, record.model), record.summary()["parents"]) == ("one+n1+s", ["teacher/1"])
    with raises("spec.invalid", "script.uses.teacher"):
        prepare_to_resume(run, ["script.uses.teacher=teacher/2"])

    assert [one["children"] for one in client.models.get("teacher")["versions"]] == [
        ["student/1"],
        [],
    ]
    assert client.models.card("student/1").parents == ["teacher/1"]
    assert "student/1" in client.models.card("teacher/1").markdown()
    with raises("delete.model_has_descendant", "student/1"):
        client.delete("model", "teacher/1")
    with raises("delete.dataset_has_model", "student/1"):
        client.delete("dataset", "notes:1")
    client.clean("0", datasets=True)
    assert client.data.get("notes:1").files == 1
    assert drive(open_reproduction(home, run.id)).reproduction.same_weights
    client.clean("0")
    Path("sizes.csv").write_text("t")
    with raises("reproduce.changed_parent"):
        open_reproduction(home, run.id)


def test_retrain_follows_the_content_of_a_parent_and_of_a_file(home):
    teach(home, "one")
    Path("sizes.csv").write_text("s")
    spec = joining("student", {"teacher": "teacher@champion", "sizes": "../sizes.csv"})
    assert [retrain(home, spec).status for _ in range(2)] == ["succeeded", "skipped"]
    teach(home, "three")
    record = retrain(home, spec)
    assert (text_of(home, record.model), record.parents) == ("three+s", ["teacher/2"])
    assert ": parents." in (home / "runs" / record.run_id / "pipeline.log").read_text()
    Path("sizes.csv").write_text("t")
    assert text_of(home, retrain(home, spec).model) == "three+t"


def test_a_sweeps_trials_keep_the_versions_that_it_began_with(home):
    teach(home, "one")
    Path("other.txt").write_text("x")
    space = {"script.uses.teacher": ["teacher@champion", "../other.txt"]}
    sweep = {"space": space, "search": "grid", "parallel": 1}
    run = open_run(home, joining("student", {"teacher": "../other.txt"}, sweep=sweep), flow="sweep")
    teach(home, "three")
    assert text_of(home, drive(run).model) == "one"
    assert Client(home.root).models.card("student/1").parents == ["teacher/1"]


def test_every_wrong_reference_is_refused_at_once(home):
    uses = {"a": "nobody@champion", "b": "nothing:4", "c": "./absent.csv", "d": "data/2024"}
    with raises("spec.invalid", *(f"script.uses.{name}" for name in uses), "./data/2024"):
        open_run(home, joining("student", uses))
    with raises("spec.invalid", "{idle}", "something else fills {output}"):
        open_run(home, joining("student", {}), None, ["script.uses={idle: ., output: .}"])
    with raises("spec.invalid", "No model is called nobody"):
        open_run(home, "digits", None, ["model.weights=nobody/3"])


@pytest.mark.parametrize("target", ["pbs", pytest.param("azureml", marks=pytest.mark.system)])
def test_a_remote_job_gets_what_it_uses_and_leaves_a_dataset(home, target, request, tmp_path):
    site = profile_for(target, request, tmp_path / "storage")
    teach(home, "one")
    add_notes(home, "n1")
    spec = joining("joined", {"teacher": "teacher/1", "extra": "notes:1", "words": "../words.txt"})
    made = run_stages(home, spec, ["script.dataset=joined"], site).read().output_dataset
    store = Store(home)
    assert store.paths(made.digest)("model.pkl").read_text() == "one+n1+one"


def preprocessing():
    script = {"command": "python train.py {data} {output}", "dataset": "cleaned"}
    return project(Path("prepare"), COPY, script=script, data={"source": "../raw"})


def test_a_scripts_output_is_a_new_version_only_if_it_differs(home):
    Path("raw").mkdir()
    spec, client = preprocessing(), Client(home.root)

    def prepare(text, *overrides):
        Path("raw/a.txt").write_text(text)
        return retrain(home, spec, *overrides)

    first = prepare("a")
    assert (str(first.output_dataset), first.model, first.exit_status) == ("cleaned:1", None, 0)
    assert (first.warnings, client.models.names()) == ([], [])
    assert prepare("a").status == "skipped"
    assert str(prepare("a", "env.OTHER=1").output_dataset) == "cleaned:1"
    assert [str(prepare(text).output_dataset) for text in "ba"] == ["cleaned:2", "cleaned:3"]
    assert client.data.get("cleaned:latest").digest == first.output_dataset.digest
    client.delete("dataset", "cleaned")
    assert str(prepare("a").output_dataset) == "cleaned:1"
    with raises("script.no_dataset"):
        prepare("a", "script.command=python -c pass")
    with raises("spec.invalid", "makes no model"):
        prepare("a", "gate.min=0.9")
    with raises("spec.invalid", "script.dataset"):
        open_run(home, str(spec), flow="sweep")


def test_an_output_is_read_as_a_table_without_becoming_its_own_next_version(home):
    Path("raw").mkdir()
    orders().to_csv("raw/orders.csv", index=False)
    run_stages(home, preprocessing())
    run = open_run(home, table_spec("cleaned:latest", "late", name="cleaned"))
    run_up_to(run, "environment")
    read = Store(home).find(str(run.read().dataset))
    assert (read.name, read.source, set(read.splits)) == (
        "cleaned-table",
        "cleaned:1",
        {"train", "val"},
    )
    assert Store(home).find("cleaned:latest").version == 1


def test_a_loader_is_attached_to_a_version_that_exists(home):
    teach(home, "one")
    client = Client(home.root)
    with raises("script.no_loader", "models attach"):
        predicted(home, "teacher/1", ["hello"])
    Path("tools").mkdir()
    Path("tools/predict.py").write_text(LOADER)
    Path("tools/unrelated.py").write_text("x = 1")
    with raises("script.no_such_loader", "laod"):
        client.models.attach("teacher/1", "predict:laod", "tools")
    text = {"script.inputs": "text"}
    assert client.models.attach("teacher@champion", "predict:load", "tools", text) == "teacher/1"
    shutil.rmtree("tools")
    assert [row["label"] for row in predicted(home, "teacher/1", ["hello"])] == ["one"]
    assert "trainway.predict" in client.models.card("teacher/1").loading
    Registry(home).require_intact(Registry(home).find("teacher/1"))
    stored = {path.name for path in (home / "mlflow").glob("**/loaders/**/*.py")}
    assert "predict.py" in stored and "unrelated.py" not in stored
    client.models.retire("teacher")
    client.delete("model", "teacher")
    assert list((home / "mlflow").glob("**/loaders/**/*.py")) == []


def test_a_script_is_doubted_if_a_parent_trained_on_its_held_out_files(home):
    for folder, text in (("first/train", "a"), ("second/train", "b"), ("second/val", "a")):
        Path(folder).mkdir(parents=True)
        Path(folder, "x.txt").write_text(text * 200)
    run_stages(home, joining("teacher", {}, data={"source": "../first"}))
    record = run_stages(
        home, joining("student", {"t": "teacher/1"}, data={"source": "../second"})
    ).read()
    assert record.model.awaits_approval and "teacher/1" in record.model.reason


def spec_file(**tree):
    Path(file := f"{tree['name']}.yaml").write_text(json.dumps(tree))
    return file


def test_images_are_prepared_pretrained_on_and_fine_tuned_on(home):
    from safetensors.numpy import load_file

    write_images(Path("raw/train"), 12)
    write_images(Path("raw/val"), 7, seed=1)
    run_stages(home, preprocessing())
    train = {"epochs": 1, "batch_size": 12}
    model = {"name": "small-cnn", "args": {"width": 4}}
    base = spec_file(
        name="base", data={"source": "cleaned:latest"}, model=model, train=train | {"image_size": 8}
    )
    assert run_stages(home, base).read().metrics["samples"] == 21

    # There are as many classes, under other names, and one held-out image that the parent trained on.
    for split in ("train", "val"):
        write_images(Path("new", split), 8, seed=len(split))
        for folder in list(Path("new", split).iterdir()):
            folder.rename(folder.with_name(f"very {folder.name}"))
    shutil.copy("raw/train/red/0.png", "new/val/very red/seen.png")
    tuned = spec_file(
        name="tuned", data={"source": "new"}, model={"weights": "base/1"}, train=train
    )
    with raises("spec.invalid", "its architecture is small-cnn"):
        open_run(home, tuned, None, ["model.name=resnet18"])
    record = run_stages(home, tuned).read()
    assert (record.started_from, record.parents) == ("base/1", ["base/1"])
    assert (record.spec["model"]["args"], record.spec["train"]["image_size"]) == ({"width": 4}, 8)
    assert record.metrics["left_out"] >= 1
    parent = load_file(model_files(home, "base/1")["weights.safetensors"])
    start = load_file(home / record.inputs["start"] / "weights.safetensors")
    assert sorted(parent[name].shape[0] for name in parent.keys() - start.keys()) == [3, 3]
    assert all((start[name] == parent[name]).all() for name in start)

    teach(home, "one")
    with raises("spec.invalid", "The recipe script made teacher/1"):
        open_run(home, tuned, None, ["model.weights=teacher/1"])
    with raises("model.takes_no_loader"):
        Client(home.root).models.attach("base/1", "predict:load")


def test_a_language_model_is_fine_tuned_as_a_classifier_twice(home, tiny_models):
    from safetensors.numpy import load_file

    def spec(name, labels, model):
        rows = [f"{name} {n} {'xo'[n % 2] * 5},{labels[n % 2]}" for n in range(40)]
        Path(f"{name}.csv").write_text("\n".join(["text,label", *rows]))
        data = {"source": f"{name}.csv", "label": "label"}
        return spec_file(name=name, recipe="language", data=data, model=model, train={"epochs": 1})

    run_stages(home, spec("base", "ab", {"name": str(tiny_models / "gpt2"), "pretrained": False}))
    record = run_stages(home, spec("tuned", "cd", {"weights": "base/1"})).read()
    parent = load_file(model_files(home, "base/1")["model.safetensors"])
    start = load_file(home / record.inputs["start"] / "model.safetensors")
    assert [name for name in start if (start[name] != parent[name]).any()] == ["score.weight"]
    assert (record.parents, record.spec["model"]["name"]) == (["base/1"], str(tiny_models / "gpt2"))


def test_scores_on_each_dataset_reach_the_card(home):
    score = "import json, sys; json.dump(dict(accuracy=len(open(sys.argv[1] + '/a.txt').read()) / 10 + len(open(sys.argv[2]).read()) / 100), open(sys.argv[3] + '/metrics.json', 'w'))"
    for name, text in (("raw", "a"), ("north", "bb"), ("south", "ccc")):
        Path(name).mkdir()
        Path(name, "a.txt").write_text(text)
    Path("words.txt").write_text("w")
    spec = joining("teacher", {"words": "../words.txt"}, data={"source": "../raw"})
    Path("teacher/score.py").write_text(score)
    run_stages(home, spec, ["script.evaluate=python score.py {data} {words} {output}"])
    client = Client(home.root, driver=lambda run: drive(run) and None)
    with raises("spec.invalid", "west"):
        client.evaluate_each("teacher@champion", ["north", "west"])
    assert len(list((home / "runs").iterdir())) == 1
    runs = client.evaluate_each("teacher@champion", ["north", "south"])
    assert [run.parents for run in runs] == [["teacher/1"]] * 2
    command = [BIN / "trainway", "evaluate", "teacher/1", "north", "south", "--json"]
    done = subprocess.run([*command, "--set", "gate.min=0.3"], capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert [one["gate"]["passed"] for one in json.loads(done.stdout)] == [False, True]
    card = client.models.card("teacher/1")
    scores = [(one["source"], round(one["metrics"]["accuracy"], 2)) for one in card.evaluations]
    assert scores == [("north", 0.21), ("south", 0.31)]
    assert "accuracy 0.3100" in next((home / "mlflow").glob("**/model-cards/1.md")).read_text()
    Path("words.txt").unlink()
    with raises("script.missing_input", "words.txt"):
        evaluated(home, "teacher/1", "south")


def test_a_shared_server_and_the_models_page_show_parents_and_children(home, team):
    Path("words.txt").write_text("one")
    run_stages(home, joining("mother", {"words": "../words.txt"}))
    run_stages(home, joining("daughter", {"mother": "mother@champion"}))
    script = "from app.web import main\nmain.models.show()"
    for name, title, other in (
        ("mother", "Children", "daughter/1"),
        ("daughter", "Parents", "mother/1"),
    ):
        page = AppTest.from_string(script, default_timeout=120)
        page.query_params["model"] = name
        shown = " ".join(str(one.proto) for one in page.run().get("html"))
        assert (len(page.exception), title in shown, f"{other}</a>" in shown) == (0, True, True)
