"""Each recipe and each kind of plugin, small enough for the twin device."""

import io
import json
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image

from tests.support.annotated_cases import annotated_case
from tests.support.ranks.train_cases import train_case
from tests.support.specs import small
from trainway.distributed.world import World
from trainway.pipeline.validation import load_spec

CODE = """
import torch, trainway
from torch import nn
from torchvision.transforms import v2

BY_CLASS = torch.tensor([1.0, 0.5, 2.0])
cross_entropy = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 3.0, 2.0]), reduction="none")


def weighted(outputs, targets):
    return cross_entropy(outputs, targets) * BY_CLASS[targets]


jitter = v2.Compose([v2.RandomRotation(20), v2.ColorJitter(0.3)])


def of_probabilities(outputs, targets):
    wanted = torch.arange(outputs.shape[1], device=outputs.device) == targets[:, None]
    return nn.functional.binary_cross_entropy(outputs.sigmoid(), wanted.float(), reduction="none")


def first(labels, probabilities):
    return probabilities[:, 0].mean()


class Norms(trainway.Callback):
    def on_epoch_end(self, trainer, epoch, scores):
        trainer.log({"norm": next(trainer.module.parameters()).detach().norm()})


class Samples:
    def __init__(self, scale):
        self.scale = scale

    def __len__(self):
        return 24

    def __getitem__(self, number):
        return self.scale(torch.full((3,), number / 24) + torch.randn(3) / 9), float(number > 11)


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("by", torch.tensor([1.0, 2.0, 3.0]))

    def forward(self, values):
        return values * self.by


class Line(trainway.Recipe):
    "Holds what the dataset needs on the host, and what the loss needs on the device."

    offsets = [torch.tensor([0.1])]

    def __init__(self):
        self.scale, self.criterion = Scale(), nn.BCELoss(torch.tensor([2.0]), reduction="none")

    def dataset(self, folder, split):
        return Samples(self.scale)

    def build_model(self):
        return nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.1), nn.Linear(8, 1))

    def loss(self, outputs, targets):
        return self.criterion((outputs[:, 0] + self.offsets[0]).sigmoid(), targets.float())

    def scores(self, outputs, targets):
        return {"right": (outputs[:, 0] + self.offsets[0] > 0) == targets}

    def predict(self, model, file):
        inputs = self.scale(torch.tensor([[len(file.read()) / 99] * 3]))
        return {"value": model(inputs).numpy()[0] + self.offsets[0].numpy()}
"""
IMAGES = small(
    "colours:1", "train.epochs=2", "train.optimizer=sgd", "train.lr=0.01", "train.image_size=12"
)
PLUGINS = [
    "train.metrics={first: 'mine:first'}",
    "train.callbacks=[mine:Norms]",
    "train.transform=mine:jitter",
]
TEXTS = [
    "train.epochs=2",
    "train.batch_size=4",
    "train.optimizer=sgd",
    "train.lr=0.01",
    "train.max_steps=6",
]
LORA = "model.lora={r: 2}"
IMAGE_CASES = {
    "small-cnn": IMAGES,
    "timm": [*IMAGES, "model={name: test_resnet, args: {}}", "train.lr=0.001"],
    "plugins": [*IMAGES, *PLUGINS, "train.loss=mine:weighted"],
    "loss of probabilities": [*IMAGES, "train.loss=mine:of_probabilities"],
}
TEXT_CASES = {  # the model, its classes and task, and more settings
    "language model": ("gpt2", [], None, []),
    "text classifier": ("llama", ["a", "b"], None, []),
    "chat with LoRA": ("llama", [], "chat", [LORA]),
}
ANNOTATED = ["detection", "segmentation"]
NAMES = [*IMAGE_CASES, *ANNOTATED, "own recipe", *TEXT_CASES]


class Case(NamedTuple):
    spec: str  # a preset or a file
    overrides: list[str]
    inputs: dict[str, Path]
    held_out: Path
    items: list[dict]

    def load(self, *more):
        return load_spec(self.spec, [*self.overrides, "train.precision=fp32", *more])

    def train(self, device, *more, folder=None):
        torch.manual_seed(0)
        overrides = [*self.overrides, "train.precision=fp32", *more]
        return train_case(overrides, self.inputs, world_on(device), self.spec, folder)


def world_on(device):
    return World(0, 0, 1, torch.device("cpu" if device == "cpu" else f"{device}:0"))


def prepare(name, shards, tiny_models):
    """Write a case's inputs into the current folder."""
    (code := Path("code").absolute()).mkdir()
    for folder in (code, Path()):
        (folder / "mine.py").write_text(CODE)
    if name in TEXT_CASES:
        return _prepare_texts(tiny_models, *TEXT_CASES[name])
    Image.linear_gradient("L").resize((9, 9)).save(content := io.BytesIO(), "png")
    Path("a.png").write_bytes(content.getvalue())
    inputs, items = {"train": shards["both"], "code": code}, [{"path": "a.png"}] * 2
    if name in ANNOTATED:
        spec, inputs = annotated_case(name, Path.cwd())
        return Case(spec, TEXTS, inputs, inputs["train"], items)
    if name in IMAGE_CASES:
        return Case("digits", IMAGE_CASES[name], inputs, shards["both"], items)
    train = {"epochs": 2, "batch_size": 6, "optimizer": "sgd", "lr": 0.01}
    Path("own.yaml").write_text(
        json.dumps({"recipe": "mine:Line", "data": {"source": "code"}, "train": train})
    )
    return Case("own.yaml", [], inputs, code, items)


def _prepare_texts(tiny_models, model, classes, task, more):
    from training.language.prepare import tokenize, write_initial_model

    start, texts, tokens = (Path(name).absolute() for name in ("start", "texts", "tokens"))
    settings = {"name": str(tiny_models / model), "pretrained": False}
    write_initial_model(settings, classes, 48, 0, str(start), task)
    texts.mkdir(), tokens.mkdir()
    with (texts / "documents.jsonl").open("w") as file:
        for n in range(20):
            text = "a rose is " * (1 + n % 3)
            if task:
                turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": text}]
                text = json.dumps({"messages": turns})
            about = {"id": str(n), "split": "val" if n > 15 else "train", "draw": n, "whole": True}
            print(
                json.dumps(about | {"label": "ab"[n % 2] if classes else "", "text": text}),
                file=file,
            )
    (texts / "texts.json").write_text(json.dumps({"format": 1, "classes": classes, "task": task}))
    tokenize(str(start), str(texts), classes, 48, str(tokens))
    tree = {"recipe": "language", "data": {"source": "texts"}, "model": settings}
    Path("texts.yaml").write_text(json.dumps(tree))
    items = [{"text": "a rose"}, {"text": "is a rose is"}]
    return Case("texts.yaml", [*TEXTS, *more], {"train": tokens, "start": start}, texts, items)
