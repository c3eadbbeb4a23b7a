"""Users' recipes with a collate function, samples of unequal shape, or a model's own loss."""

import json
import sys

import numpy as np
import pandas
import pyarrow.parquet
import pytest
import torch

from tests.support import predictions
from tests.support.errors import raises
from tests.support.own_losses import SEQUENCES, write_detector
from tests.support.ranks.train_cases import train_case
from tests.support.recipes import write_spec
from tests.support.runs import predicted, run_stages
from tests.support.training import ALONE, difference, train_on_ranks
from training.custom import scoring
from training.custom.task import CustomTask, try_out
from training.engine.batches import micro_batches
from training.engine.packages import load_package
from training.programs.custom_metrics import compute_custom_metrics
from trainway.pipeline.validation import load_spec
from trainway.production.predict.outputs import deliver
from trainway.recipes.custom import driver

DYING = """
import os, pathlib, signal

class Once:
    def on_step_end(self, trainer):
        if trainer.step == 13 and trainer.world.is_main and not pathlib.Path(DIED).exists():
            pathlib.Path(DIED).touch()
            os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def fresh_modules():
    yield
    for name in ("sequences", "detector"):
        sys.modules.pop(name, None)


def spec_of(folder, recipe, more=""):
    (folder / "sequences.py").write_text(SEQUENCES + more)
    return load_spec(write_spec(folder, f"sequences:{recipe}", {"data": {"source": "."}}, 1))


def task_of(folder, recipe, more=""):
    return CustomTask(spec_of(folder, recipe, more), {"train": folder, "code": folder})


def packaged(task, folder):
    (package := folder.parent / f"{folder.name}-package").mkdir()
    task.package(task.build_model().state_dict(), package, {})
    return load_package(package, "cpu")


def scored(model, data, ranks):
    rows = (row for rank in range(ranks) for row in scoring.score(model, data, rank, ranks))
    return json.loads(json.dumps(sorted(rows, key=lambda row: row["id"])))


def test_a_torchvision_detector_trains_is_scored_and_predicts(home, tmp_path, monkeypatch):
    run = run_stages(home, write_spec(tmp_path, "detector:Detector", write_detector(tmp_path), 1))
    record = run.read()
    assert record.model.promoted and record.metrics["map"] > 0.5 and "loss" not in record.metrics
    assert (record.metrics["samples"], record.metrics["boxes"]) == (11, 10)
    table = pandas.read_csv(run.folder / "report/predictions.csv")
    assert "scores.found.boxes" in table and not any("layout" in column for column in table)

    rows = predicted(
        home, "spec", [tmp_path / f"squares/test/0{n}.png" for n in (1, 0)], "o.parquet"
    )
    box = rows[0]["predictions"][0]["boxes"][0]
    assert box == pytest.approx(np.load(tmp_path / "squares/test/01.npy")[0].tolist(), abs=4)
    assert len(pandas.read_parquet("o.parquet")) == 2

    model = load_package(run.folder / "train/output/model", "cpu")
    trained = scored(model, tmp_path / "squares", 1)
    assert trained == scored(model, tmp_path / "squares", 3)
    model.network = model.recipe.build_model().eval()
    pair = {"challenger": trained, "champion": scored(model, tmp_path / "squares", 1)}
    test = {"metric": "map", "lower_is_better": False, "confidence": 0.95, "groups": {}}
    source = {"recipe": "detector:Detector", "args": {}}
    found = compute_custom_metrics(pair, source, str(tmp_path), test)
    assert found["paired_test"]["shown"] and found["paired_test"]["samples"] == 11

    run.spec = run.spec.model_copy(
        update={"gate": run.spec.gate.model_copy(update={"metric": "loss"})}
    )
    monkeypatch.setattr(driver.builtin, "call_once", lambda _, __, request, ___: try_out(**request))
    with raises("evaluation.unknown_metric", "gate.metric", "no loss in eval mode", "map"):
        driver.DRIVER.prepare(run, None)


@pytest.mark.release
def test_a_detector_on_two_ranks_resumes_exactly(home, tmp_path):
    """An epoch's last step has one sample, so the second rank has only padding."""
    spec = write_spec(tmp_path, "detector:Detector", write_detector(tmp_path), 2)
    (tmp_path / "dying.py").write_text(f"DIED = {str(tmp_path / 'died')!r}\n{DYING}")
    settings = ["train.callbacks=[dying:Once]", "train.checkpoint_steps=2"]
    settings += ["train.early_stopping={metric: map, patience: null}", "train.loader_workers=1"]
    resumed, calm = (run_stages(home, spec, settings) for _ in range(2))
    first, second = resumed.read(), calm.read()
    assert (len(first.attempts), len(second.attempts), first.compute.ranks) == (2, 1, 2)
    assert first.model.weights_sha256 == second.model.weights_sha256
    assert (first.metrics["samples"], first.metrics["boxes"]) == (11, 10)
    assert first.metrics["map"] > 0.5 and second.champion.test.gain == 0
    log = (calm.folder / "pipeline.log").read_text()
    assert "val/boxes 4.0000" in log and "load on one core" not in log


@pytest.mark.release
def test_a_models_own_loss_gives_the_same_weights_on_two_ranks(tmp_path):
    spec_of(tmp_path, "Padded")
    settings = ["train.epochs=2", "train.batch_size=3", "train.optimizer=sgd", "train.lr=0.05"]
    inputs, spec = {"train": str(tmp_path), "code": str(tmp_path)}, str(tmp_path / "spec.yaml")
    cases = [[[*settings, f"train.strategy={one}"], inputs, spec] for one in ("ddp", "fsdp")]
    expected = train_case([*settings, "recipe=sequences:BySample"], inputs, ALONE, spec)[1]
    assert max(difference(expected, weights) for weights in train_on_ranks(2, cases)) < 1e-6


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_padding_never_counts_in_a_models_own_loss(tmp_path, ranks):
    own, by_sample = task_of(tmp_path, "Padded"), task_of(tmp_path, "BySample")
    model = own.build_model()
    for rank in range(ranks):
        (part,) = micro_batches(np.array([6, 1, 5]), 1, 0, rank, ranks, 1)
        found, expected = (
            task.loss_and_metrics(model, task.training_batch(part)) for task in (own, by_sample)
        )
        torch.testing.assert_close(found, expected)
        assert found["loss"].requires_grad


def test_a_transformers_model_gives_each_held_out_sample_its_own_loss(tmp_path):
    more = """
import transformers

class Texts(trainway.Recipe):
    def dataset(self, folder, split):
        return [{"input_ids": torch.arange(1, 3 + n), "labels": n % 2} for n in range(5)]
    def collate(self, samples):
        ids = pad_sequence([one["input_ids"] for one in samples], True)
        labels = torch.tensor([one["labels"] for one in samples])
        inputs = {"input_ids": ids, "attention_mask": ids > 0, "labels": labels}
        return transformers.BatchEncoding(inputs), labels
    def build_model(self):
        config = transformers.BertConfig(
            vocab_size=9, hidden_size=4, num_hidden_layers=1, num_attention_heads=1
        )
        return transformers.BertForSequenceClassification(config)
    def scores(self, outputs, targets):
        nll = nn.functional.cross_entropy(outputs.logits, targets, reduction="none")
        return {"nll": list(nll), "logits": list(outputs.logits)}
    def predict(self, model, file):
        return {"logits": model(transformers.BatchEncoding({"input_ids": torch.tensor([[1]])})).logits}
"""
    task = task_of(tmp_path, "Texts", more)
    tried = try_out(task.spec.model_dump(mode="json"), str(tmp_path), str(tmp_path))
    assert tried == {"metrics": ["loss", "nll"]}
    rows = scored(model := packaged(task, tmp_path), tmp_path, 2)
    assert [row["loss"] for row in rows] == pytest.approx([row["scores"]["nll"] for row in rows])
    assert len(rows) == 5 and np.shape(model.answer(b"")["logits"]) == (1, 2)


def test_parquet_takes_a_lists_type_from_all_rows(tmp_path):
    found = [{"boxes": [[0.5, 1.0]], "labels": [2]}, {"boxes": [], "labels": []}]
    rows = [{"input": "a", **one, "predictions": [one]} for one in found]
    deliver(predictions.predicted(lambda: iter(rows)), 2, tmp_path / "out.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").drop("error").to_pylist() == rows


def test_what_collate_draws_follows_from_the_batch(tmp_path):
    more = (
        "class Noisy(Padded):\n    def collate(self, samples):\n        return torch.rand(3), None"
    )
    task, state = task_of(tmp_path, "Noisy", more), torch.get_rng_state()
    parts = (next(micro_batches(np.arange(3), epoch, 0, 0, 1, 1)) for epoch in (1, 1, 2))
    first, again, later = (task.training_batch(part)["inputs"] for part in parts)
    assert first.equal(again) and not first.equal(later) and state.equal(torch.get_rng_state())


@pytest.mark.parametrize(
    ("base", "method", "code", "named"),
    [
        ("Unequal", "pass", "plugin.unequal_samples", "collate"),
        ("Padded", "collate = lambda _, s: {'a': 1, 'b': 2}", "plugin.bad_batch", "['a', 'b']"),
        ("Padded", "call_model = BySample.call_model", "plugin.no_loss", "shape (3,)"),
        ("Padded", "loss = lambda _, o, t: o['loss']", "plugin.bad_loss_shape", "leave out"),
        ("Padded", "scores = lambda _, o, t: {'s': [1]}", "plugin.bad_score", "list of 1"),
        ("Padded", "scores = lambda _, o, t: {'s': [{1}] * 3}", "plugin.bad_score", "type set"),
        (
            "Padded",
            "scores = lambda _, o, t: {'s': o['sums'].diag()}",
            "plugin.bad_score",
            "Return a list",
        ),
    ],
)
def test_a_mistake_is_found_before_the_queue(tmp_path, base, method, code, named):
    spec = spec_of(tmp_path, "Mine", f"class Mine({base}):\n    {method}")
    with raises(code, "sequences:Mine", named):
        try_out(spec.model_dump(mode="json"), str(tmp_path), str(tmp_path))
