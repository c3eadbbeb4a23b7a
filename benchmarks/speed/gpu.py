"""The measures of one GPU, in bf16. They need no network."""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.measuring import BATCH, Bench, Row, history_of, program, run
from benchmarks.speed.training import images_per_second
from tests.support.data import write_tiny_models
from trainway.core.parallel import usable_cores

# Each model and size, with the least speed beside the script.
JOBS = {("resnetrs50", 224): 1.5, ("resnet18", 128): 3}
FAST = ("train.cuda_graphs=true", "train.data_on_device=true")
GPT2 = {"n_layer": 12, "n_head": 12, "n_embd": 768, "n_positions": 1024, "vocab_size": 50257}
LANGUAGE = ("train.batch_size=16", "train.sequence_length=1024", "train.max_steps=60")
GOAL, SCRIPT_EPOCHS, OWN_EPOCHS = 0.9, (20, 40, 80), (10, 20, 40)


def _script(
    bench: Bench, data: Path, job: tuple[str, int], epochs: int, workers: int
) -> tuple[float, list[Any]]:
    settings = {"data_dir": data, "model": job[0], "image_size": job[1], "epochs": epochs}
    flags = (f"--{key}={value}" for key, value in (settings | {"workers": workers}).items())
    seconds, out = run(
        sys.executable, bench.baseline, *flags, env={"ACCELERATE_MIXED_PRECISION": "bf16"}
    )
    return seconds, [json.loads(line) for line in out.splitlines() if line.startswith('{"epoch"')]


def _script_speed(bench: Bench, job: tuple[str, int], workers: int) -> float:
    first, second = _script(bench, bench.some(bench.epoch), job, 2, workers)[1]
    return bench.epoch / (second["seconds"] - first["seconds"])


def images(bench: Bench) -> Iterator[Row]:
    for job, least in JOBS.items():
        same = f"model.name={job[0]}", f"train.image_size={job[1]}", "train.precision=bf16"
        own = partial(images_per_second, bench, *same)
        counts = sorted({max(1, usable_cores() // share) for share in (4, 2, 1)})
        scripts = {
            f"the script, with {n} workers": partial(_script_speed, bench, job, n) for n in counts
        }
        found = bench.in_turns(
            fast=partial(own, *FAST),
            default=own,
            deterministic=partial(own, *FAST, "train.deterministic=true"),
            bare=partial(program, "bare_graph", *job, bench.epoch // BATCH),
            **scripts,
        )
        best, name = (
            max(scripts, key=lambda key: statistics.median(found[key])),
            "{} at {} px".format(*job),
        )
        yield Row(f"Images/s, {name}", found["fast"], found[best], at_least=least, note=best)
        yield Row(
            f"Images/s, {name}", found["fast"], found["bare"], at_least=0.9, note="a bare graph"
        )
        yield Row("The same by default", found["default"], found[best], note=best)
        yield Row("The same, deterministic", found["deterministic"], found["fast"], note="not so")


def language(bench: Bench) -> Iterator[Row]:
    """GPT-2's shape from random weights, on random bytes."""
    model = write_tiny_models(bench.scratch / "models") / "gpt2"
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | GPT2))
    (texts := bench.scratch / "texts").mkdir()
    for name, size in (("train", 2**20), ("test", 2**12)):
        letters = np.random.default_rng(size).integers(97, 123, size, np.uint8)
        (texts / f"{name}.txt").write_bytes(letters.tobytes())
    home = bench.new_home()
    own = (
        f"data.source={texts}",
        f"model={{name: {model}, pretrained: false, score_initial: false}}",
    )
    rows = history_of(
        home, bench.train(home, "wikitext", *own, *LANGUAGE, "compute.processes_per_node=1")[1]
    )
    for key, title in (
        ("tokens_per_second", "Tokens/s of GPT-2"),
        ("mfu", "Its share of the peak"),
    ):
        if values := [row[f"train/{key}"] for row in rows if f"train/{key}" in row][2:]:
            yield Row(title, values)


def speed(bench: Bench) -> Iterator[Row]:
    if bench.device != "cuda":
        sys.exit("This needs a CUDA device.")
    yield from images(bench)
    yield from language(bench)


def time_to_accuracy(bench: Bench) -> Iterator[Row]:
    """Each side gets more epochs until it reaches the goal, and only that last command is timed."""

    def trainway(epochs: int) -> tuple[float, float]:
        own = f"data.source={bench.images}", f"train.epochs={epochs}", *FAST
        seconds, found = bench.train(bench.new_home(), "imagenette-128", *own)
        return seconds, found["metrics"]["accuracy"]

    def script(epochs: int) -> tuple[float, float]:
        seconds, rows = _script(bench, bench.images, ("resnet18", 128), epochs, usable_cores())
        return seconds, rows[-1]["accuracy"]

    ends = []
    for side, choices in ((trainway, OWN_EPOCHS), (script, SCRIPT_EPOCHS)):
        for epochs in choices:
            seconds, accuracy = side(epochs)
            if accuracy >= GOAL:
                break
        ends.append((seconds, accuracy, epochs))
    (ours, reached, _), (theirs, *_) = ends
    note = "; ".join(f"{accuracy:.2%} in {epochs} epochs" for _, accuracy, epochs in ends)
    yield Row("Seconds to 90%", [ours], [theirs], at_most=1 / 4, note=note, counts=reached >= GOAL)
