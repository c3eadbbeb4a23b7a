"""`trainway drift` with trained models, a server's log and retraining."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from tests.support.data import orders, write_images
from tests.support.processes import command
from tests.support.recipes import write_spec
from tests.support.runs import drive, run_stages
from tests.support.serving import serving
from tests.support.specs import table_spec
from trainway import Client
from trainway.pipeline.start import open_run


def moved(found):
    return {shift.name for shift in found.details if shift.drifted}


def test_a_tables_rescaled_column_is_named_and_a_served_log_retrains(home, capsys):
    orders(2000).to_csv("orders.csv", index=False)
    spec = table_spec("orders.csv", "late", retrain={"on_drift": "log"})
    run_stages(home, spec)

    def retrained():
        return drive(open_run(home, spec, None, [], flow="retrain"))

    assert "no inputs yet" in retrained().warnings[-1]
    usual = orders(300, seed=1).drop(columns="late")
    in_cents = usual.assign(price=usual.price * 100)
    in_cents.to_csv("cents.csv", index=False, sep=";", decimal=",")
    found = command(capsys, "drift", "spec", "cents.csv")
    assert found["drifted"] and [s["name"] for s in found["details"] if s["drifted"]] == ["price"]
    assert Image.open(found["figure"]).width > 400
    assert not Client().drift("spec", in_cents, ignore=["Price"]).drifted

    with serving(home, "spec", "--log-inputs", "log") as server:
        answer = server.post("/predict", content=usual.to_csv(index=False))
        assert len(answer.json()["predictions"]) == 300
    assert retrained().skipped.endswith("no drift was found.")
    with serving(home, "spec", "--log-inputs", "log") as server:
        server.post(
            "/invocations",
            content=f'{{"dataframe_split": {in_cents.astype({"day": str}).to_json(orient="split")}}}',
        )
    assert len(Path("log/inputs.jsonl").read_text().splitlines()) == 600
    record = retrained()
    assert (
        record.model.version == 2 and "drifted from those of spec/1: price" in record.warnings[-1]
    )


@pytest.mark.release
def test_darker_images_and_another_mix_of_classes_are_found_without_the_dataset(home, tmp_path):
    write_images(tmp_path / "data/train", 12)
    write_images(tmp_path / "data/val", 40, seed=1)
    train = {"epochs": 10, "batch_size": 12, "image_size": 8, "lr": 1e-2}
    settings = {"data": {"source": "data"}, "model": {"name": "small-cnn"}, "train": train}
    run_stages(home, write_spec(tmp_path, "image", settings, 2))
    shutil.rmtree(home / "datasets")
    client, usual = Client(), write_images(tmp_path / "new", 40, seed=2)
    (usual / "red/broken.png").write_bytes(b"\x89PNG")
    found = client.drift("spec", usual)
    assert (found.drifted, found.inputs, found.reference) == (False, 120, 120)
    assert "1 of 121 inputs could not be read" in found.warnings[0]
    assert {"predicted class", "embedding"} <= moved(client.drift("spec", usual / "red"))
    (usual / "red/broken.png").unlink()
    for file in usual.glob("*/*"):
        Image.open(file).point(lambda value: value * 0.6).save(file)
    assert {"brightness", "embedding"} <= moved(client.drift("spec", usual))
    assert not client.drift("spec", usual, reference=usual).drifted
