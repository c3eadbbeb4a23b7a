"""The recipes under test. An entry of `RECIPES` puts a recipe through `tests/contract`."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from tests.support.annotated import write_coco, write_masks
from tests.support.data import OTHER_VERSE, VERSE, orders, write_images
from tests.support.paths import ROOT
from tests.support.plugins import write_plugins
from tests.support.sources import write, write_table

SCRIPT = """
import pathlib, sys
output = pathlib.Path(sys.argv[1])
(output / "model.pkl").write_text("weights")
(output / "metrics.json").write_text('{"accuracy": 0.95, "samples": 20}')
"""


@dataclass(frozen=True)
class Example:
    """What a recipe is given, and what must come of it."""

    spec: dict  # trains in a moment on one process, and passes its own gate.min
    held_out: dict  # the counts among its metrics
    inputs: list | None  # two for `trainway predict`; none if its models cannot predict there


@dataclass(frozen=True)
class RecipeCase:
    """Each function takes a folder for the data, and pytest's `request`."""

    example: Callable
    long_spec: Callable | None = None  # checkpoints on two ranks, for long enough to be killed


def image(folder, request):
    colours = request.getfixturevalue("colours")
    spec = {
        "data": {"source": colours},
        "model": {"name": "small-cnn"},
        "train": {"epochs": 10, "batch_size": 12, "image_size": 8, "lr": 1e-2},
        "gate": {"min": 0.9},
    }
    new = write_images(folder / "new", 1, seed=2, classes=["red", "blue"])
    return Example(spec, {"samples": 21}, [new / "red/0.png", new / "blue/0.png"])


def long_image(folder, request):
    return {
        "data": {"source": "builtin://digits"},
        "model": {"name": "small-cnn", "args": {"dropout": 0.3}},
        "train": {"epochs": 20, "image_size": 8, "checkpoint_steps": 40},
    }


def _annotated(source, epochs):
    """From random weights, which need no download."""
    return {
        "data": {"source": source},
        "model": {"name": "test_resnet", "pretrained": False, "args": {"width": 32}},
        "train": {"epochs": epochs, "image_size": 64, "lr": 5e-3, "batch_size": 8},
    }


def detection(folder, request):
    spec = _annotated(write_coco(folder / "coco", {"train": 48, "val": 8, "test": 11}), 12)
    spec["gate"] = {"metric": "map_50", "min": 0.7}
    return Example(spec, {"samples": 11}, sorted((folder / "coco").glob("test*/*.png"))[:2])


def segmentation(folder, request):
    spec = _annotated(write_masks(folder / "masks", {"train": 24, "val": 11}), 12)
    spec["gate"] = {"min": 0.8}
    return Example(spec, {"samples": 11}, sorted((folder / "masks/images/val").iterdir())[:2])


def _for_longer(example):
    def long_spec(folder, request):
        spec = example(folder, request).spec
        return spec | {"train": spec["train"] | {"epochs": 40, "checkpoint_steps": 20}}

    return long_spec


def long_language(folder, request):
    (texts := folder / "texts").mkdir()
    (texts / "train.txt").write_text(VERSE * 100)
    (texts / "test.txt").write_text(OTHER_VERSE * 10)
    return {
        "data": {"source": texts},
        "model": {"name": request.getfixturevalue("tiny_models") / "gpt2", "pretrained": False},
        "train": {"epochs": 25, "lr": 1e-2, "sequence_length": 32, "checkpoint_steps": 40},
    }


def language(folder, request):
    spec = long_language(folder, request)
    spec["train"]["epochs"] = 3
    spec["gate"] = {"min": 100}  # a perplexity; an untrained model's is over 200
    return Example(spec, {"tokens": 10 * len(OTHER_VERSE) - 1}, ["the quick", "the lazy"])


def tabular(folder, request):
    orders().to_csv(folder / "orders.csv", index=False)
    orders(2, seed=1).drop(columns="late").to_csv(folder / "new.csv", index=False)
    spec = {"data": {"source": "orders.csv", "label": "late"}, "gate": {"min": 0.9}}
    return Example(spec, {"samples": 40}, [folder / "new.csv"])


def script(folder, request):
    (folder / "train.py").write_text(SCRIPT)
    spec = {"script": {"command": "python train.py {output}"}, "gate": {"min": 0.9}}
    return Example(spec, {"samples": 20}, None)


def long_script(folder, request):
    command = "python resumable.py --out {output} --epochs 80"
    return {"script": {"code": ROOT / "examples", "command": command}}


def long_own(folder, request):
    (points := write_plugins(folder) / "points").mkdir()
    for seed, (split, count) in enumerate((("train", 200), ("val", 21))):
        np.save(points / split, np.random.default_rng(seed).random((count, 4), np.float32))
    train = {"epochs": 150, "batch_size": 20, "lr": 0.03, "checkpoint_steps": 200, "ema": 0.9}
    return {
        "recipe": "tasks:Sums",
        "data": {"source": points},
        "train": train | {"callbacks": ["tasks:Counting"]},
    }


def own(folder, request):
    spec = long_own(folder, request)
    spec["train"]["epochs"] = 40
    for name, text in (("a.txt", "0 0 1 1"), ("b.txt", "1 1 1 0")):
        (folder / name).write_text(text)
    spec["gate"] = {"metric": "median_error", "min": 0.1}
    return Example(spec, {"samples": 21}, [folder / "a.txt", folder / "b.txt"])


def plugins(folder, request):
    example = image(write_plugins(folder), request)
    train = {
        "loss": "tasks:focal",
        "transform": "tasks:augment",
        "metrics": {"kappa": "scores:kappa"},
    }
    train |= {"callbacks": ["tasks:Counting"], "ema": 0.9, "early_stopping": {"metric": "kappa"}}
    spec = example.spec | {"recipe": "image", "gate": {"metric": "kappa", "min": 0.8}}
    return replace(example, spec=spec | {"train": spec["train"] | train})


def multi_label(folder, request):
    """An image has the label of each colour channel that is on."""
    names, rows = np.array(["red", "green", "blue"]), []
    for number in range(80):
        is_on = (number >> np.arange(3)) % 2
        pixels = np.random.default_rng(number).integers(0, 60, (8, 8, 3)) + 190 * is_on
        write(file := folder / f"tagged/{number}.png", b"")
        Image.fromarray(pixels.astype(np.uint8)).save(file)
        rows.append({"file": file.name, "tags": " ".join(names[is_on > 0])})
    write_table(folder / "tagged/tags.csv", rows)
    spec = {
        "recipe": "image",
        "data": {"source": "tagged", "multi_label": True},
        "gate": {"min": 0.95},
    }
    train = {"epochs": 10, "batch_size": 12, "image_size": 8, "lr": 1e-2, "threshold": "f1"}
    spec |= {"model": {"name": "small-cnn"}, "train": train}
    return Example(spec, {"samples": 16}, [folder / "tagged/0.png", folder / "tagged/5.png"])


def long_chat(folder, request):
    rows = [{"prompt": f"say {n}", "completion": "yes" if n % 2 else "no"} for n in range(40)]
    model = {
        "name": request.getfixturevalue("tiny_models") / "llama",
        "pretrained": False,
        "lora": {"r": 4},
    }
    return {
        "recipe": "language",
        "data": {"source": write_table(folder / "chats.jsonl", rows)},
        "model": model,
        "train": {
            "epochs": 40,
            "lr": 1e-2,
            "checkpoint_steps": 40,
            "activation_checkpointing": True,
            "group_by_length": True,
        },
        "gate": {"accept": ["baseline"]},  # Adapters cannot teach random weights much.
    }


def chat(folder, request):
    spec = long_chat(folder, request)
    spec["train"]["epochs"] = 8
    spec["gate"]["min"] = 200
    return Example(spec, {"samples": 8}, ["say 1", "say 2"])


RECIPES = {
    "image": RecipeCase(image, long_image),
    "detection": RecipeCase(detection, _for_longer(detection)),
    "segmentation": RecipeCase(segmentation, _for_longer(segmentation)),
    "language": RecipeCase(language, long_language),
    "tabular": RecipeCase(tabular),
    "script": RecipeCase(script, long_script),
}
# Each names its recipe itself.
VARIANTS = {
    "own": RecipeCase(own, long_own),
    "plugins": RecipeCase(plugins),
    "multi-label": RecipeCase(multi_label),
    "chat": RecipeCase(chat, long_chat),
}


def write_spec(folder, recipe, settings, ranks):
    """Write a spec file, whose model is called `spec`, and return its path."""
    compute = {"processes_per_node": ranks, "threads": 1}
    tree = {"recipe": recipe, "compute": compute} | settings
    (folder / "spec.yaml").write_text(json.dumps(tree, default=str))
    return str(folder / "spec.yaml")
