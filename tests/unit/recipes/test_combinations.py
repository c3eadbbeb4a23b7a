from pathlib import Path

import pytest

from tests.support.errors import raises
from trainway.pipeline.start import draft

TEXTS = ["recipe=language"]
TABLE = ["recipe=tabular", "data.label=y"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["recipe=imgae", "model.name=small-cnn"], "Did you mean image?"),
        (["train.loss=focal"], "write it as module:name"),
        (["train.loss=absent:focal"], "no module absent lies beside the spec"),
        (["train.loss=mine:focal", "train.label_smoothing=0.1"], "replaces the loss"),
        (["train.metrics.accuracy=mine:f"], "Call yours my_accuracy"),
        (["train.metrics.kappa=mine:f", "gate.metric=kapa"], "Did you mean kappa?"),
        (["train.metrics.kappa=mine:f", "train.early_stopping.metric=kapa"], "Did you mean kappa?"),
        (["train.threshold={precision: 0.9, recall: 0.9}"], "not both"),
        (["data.multi_label=true", "train.class_weights=balanced"], "put it in train.loss"),
        (["data.multi_label=true", "gate.metric=accuracy"], "mean_average_precision"),
        (["model.lora=true"], "model.lora.r = 8: this has no effect"),
        (["data.time=day"], "data.time = 'day': this has no effect"),
        ([*TEXTS, "model.lora=true", "train.strategy=fsdp-tp"], "adapters cannot be split"),
        ([*TEXTS, "train.loss=mine:focal"], "train.loss = 'mine:focal': this has no effect"),
        ([*TEXTS, "data.label=y", "data.prompt=q"], "data.prompt = 'q': this has no effect"),
        ([*TABLE, "data.multi_label=true"], "needs the recipe image or language"),
        ([*TABLE, "data.time=day", "data.group=shop"], "set this or data.time"),
        ([*TABLE, "train.ema=0.9"], "train.ema = 0.9: this has no effect"),
        (["recipe=mine:Task", "train.loss=mine:focal"], "through model.args"),
    ],
)
def test_an_impossible_combination_is_refused_with_its_reason(home, settings, words):
    Path("mine.py").touch()
    Path("spec.yaml").write_text("{data: {source: .}, model: {}}")
    small = [] if any(one.startswith("recipe") for one in settings) else ["model.name=small-cnn"]
    with raises("spec.invalid", words):
        draft(home, "spec.yaml", None, [*small, *settings], "id")
