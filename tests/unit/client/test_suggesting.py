import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from app.cli.init import EXAMPLES
from tests.support.data import VERSE, orders, write_images
from tests.support.errors import raises
from tests.support.sources import write, write_table
from trainway.client.api import Client
from trainway.core.errors import BadInput
from trainway.pipeline.start import draft
from trainway.pipeline.validation import load_spec
from trainway.spec.issues import InvalidSpec

SCRIPT = """
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--data-dir", default="data")
parser.add_argument("-o", "--output_dir")
loss.backward()
print(f"loss: {loss:.3f} val loss: {v} val accuracy {a:.2f}")
"""


def photographs(folder):
    for name in ("cat/1.jpg", "cat/2.jpg", "dog/1.jpg"):
        Image.new("RGB", (300, 200)).save(write(folder / name, b""))


def reviews(folder):
    rows = [{"Review": f"it was good {n}", "Stars": n % 2} for n in range(30)]
    write_table(folder / "reviews.csv", rows)


def messages(folder):
    chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    write(folder / "chats.jsonl", (json.dumps({"messages": chat}) + "\n") * 3)


def script(folder):
    write(folder / "main.py", SCRIPT)
    write(folder / "data/points.csv", "1,2")


CASES = {
    "photographs": (photographs, {"recipe": "image", "model.pretrained": True}),
    "small images": (lambda own: write_images(own / "images", 3), {"model.name": "small-cnn"}),
    "table": (
        lambda own: orders().to_csv(own / "o.csv", sep=";"),
        {"recipe": "tabular", "data.label": "late"},
    ),
    "labelled texts": (
        reviews,
        {"recipe": "language", "data.text": "Review", "data.label": "Stars"},
    ),
    "plain text": (
        lambda own: write(own / "verse.txt", VERSE),
        {"recipe": "language", "data.label": None},
    ),
    "messages": (messages, {"model.lora.r": 8}),
    "questions": (
        lambda own: write_table(own / "q.jsonl", [{"Question": "what is it", "Answer": "that"}]),
        {"data.prompt": "Question", "data.completion": "Answer"},
    ),
    "script": (
        script,
        {
            "script.command": "python main.py --lr {lr} --data-dir {data} --output_dir {output}",
            "script.metrics.loss": "(?<!val )loss[:= ]+([-+0-9.e]+)",
            "gate.metric": "val_accuracy",
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("is_inside", [False, True])
def test_each_kind_of_data_gets_a_valid_spec(home, tmp_path, monkeypatch, case, is_inside):
    (folder := tmp_path / "it's my: data #1").mkdir()
    CASES[case][0](folder)
    monkeypatch.chdir(folder if is_inside else tmp_path)
    written = Client().init("." if is_inside else folder)
    settings = load_spec(written.path).flat()
    assert {key: settings[key] for key in CASES[case][1]} == CASES[case][1]
    assert Path(settings["data.source"]).is_relative_to(folder) and written.inferred
    schema = written.text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    assert schema == (home / "spec.schema.json").as_uri()


def test_nothing_is_overwritten_and_the_spec_is_no_part_of_its_data(home, tmp_path):
    write_images(tmp_path, 4)
    client = Client()
    before, file = client.data.register(".", "pets"), Path(client.init().path)
    file.write_text(edited := file.read_text() + "gate: {min: 0.5}\n")
    with pytest.raises(BadInput, match="exists already"):
        client.init()
    assert (file.read_text(), client.data.register(".", "pets").digest) == (edited, before.digest)


def test_a_guess_is_named_and_can_be_answered(home):
    orders().to_csv("orders.csv", index=False)
    (guess,) = Client().specs.suggest("orders.csv").guesses
    answered = Client().specs.suggest("orders.csv", {guess.key: "PRICE"})
    assert (guess.choices[0], answered.guesses, "regression" in answered.inferred[0]) == (
        "late",
        [],
        True,
    )


def test_what_cannot_be_trained_on_is_named(home, tmp_path):
    with pytest.raises(BadInput, match="nothing that `init` knows"):
        Client().init()
    shutil.copytree(write_images(tmp_path / "all", 3) / "red", "loose")
    with pytest.raises(BadInput, match="two or more classes"):
        Client().init("loose")


def test_examples_are_copied_and_never_over_anything(home):
    specs = Client().specs
    assert (
        specs.copy_example("targets") / "azure.yaml"
    ).exists() and "segmentation" in specs.examples()
    with raises("client.output_exists", "targets"):
        specs.copy_example("hello.py", "targets")


def test_every_example_is_described(home):
    assert sorted(EXAMPLES) == Client().specs.examples()


def test_texts_in_class_folders_are_not_passed_over_in_silence(home, tmp_path):
    for name in ("ham/1.txt", "spam/1.txt"):
        write(tmp_path / "mails" / name, VERSE)
    *_, folders, refusal = Client().init("mails", "new/folder/mails.yaml").inferred
    assert "not taken for classes" in folders and "will be refused: No sample is left" in refusal
    with pytest.raises(BadInput, match=r"no table with a column folder.*To classify texts"):
        Client().init("mails", answers={"label": "folder"})


def test_a_placeholder_that_was_left_in_is_refused(home, tmp_path):
    write(tmp_path / "train.py", 'parser.add_argument("--hidden", required=True)')
    spec = Client().init("train.py", "spec.yaml").path
    with pytest.raises(InvalidSpec, match=r"script\.params\.hidden.*replace this placeholder"):
        draft(home, spec, None, [], "RUN")
    draft(home, spec, None, ["script.params.hidden=8"], "RUN")
