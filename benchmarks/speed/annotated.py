"""The speed of the presets `bccd` and `camvid` beside a plain torchvision script, with both scores."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.speed.measuring import Bench, Row, history_of, run
from trainway import Client

EPOCHS = 3  # The first warms up, and the second is timed, without validation.
PRESETS = {"bccd": ("BCCD", "map_50"), "camvid": ("camvid", "mean_iou")}


def against_a_plain_script(bench: Bench) -> Iterator[Row]:
    for preset, (folder, metric) in PRESETS.items():
        run("tar", "xf", bench.data.with_name(f"{preset}.tgz"), "-C", bench.scratch)
        scores: dict[str, list[float]] = {"trainway": [], "script": []}
        given = bench, preset, bench.scratch / folder
        found = bench.in_turns(
            trainway=partial(_trainway, *given, metric, scores["trainway"]),
            script=partial(_script, *given, scores["script"]),
        )
        yield Row(
            f"Training images/s of {preset}", *found.values(), at_least=1.2, note="a plain script"
        )
        yield Row(f"Its validation {metric}", *scores.values(), note=f"after {EPOCHS} epochs")


def _trainway(bench: Bench, preset: str, data: Path, metric: str, scores: list[float]) -> float:
    """Each turn has the next seed, and adds its score."""
    home = bench.scratch / "annotated"
    settings = [f"data.source={data}", f"train.epochs={EPOCHS}", f"train.seed={len(scores)}"]
    settings += ["train.precision=fp32", "train.checkpoint_steps=1000000"]  # as in the script
    # With a name of its own, there is no champion to score.
    settings += ["train.validate=true", f"model_name={preset}-{len(scores)}"]
    history = history_of(home, bench.train(home, preset, *settings)[1])
    first, second, *_, last = (row for row in history if "epoch" in row)
    scores.append(last[f"val/{metric}"])
    # A step's row is written before its epoch is validated.
    ended = next(row["time"] for row in history if row["step"] == second["step"])
    return Client(home).data.get(preset).splits["train"] / (ended - first["time"])


def _script(bench: Bench, preset: str, data: Path, scores: list[float]) -> float:
    words = preset, data, EPOCHS, len(scores), bench.workers or 0
    found = json.loads(run(sys.executable, "-m", "benchmarks.speed.plain_torchvision", *words)[1])
    scores.append(found["score"])
    return found["images"] / found["seconds"][1]
