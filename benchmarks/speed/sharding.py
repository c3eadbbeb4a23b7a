"""Measures how each rank's peak memory falls with the number of ranks, for GPT-2 on CPUs."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.measuring import BIN, Bench, Row, run
from trainway.core.home import Home

MODEL, LENGTH = "openai-community/gpt2", 16
LORA = ("train.strategy=fsdp", "model.lora={r: 8}", "train.precision=bf16")
CASES = {
    "fsdp": (("train.strategy=fsdp",), (1, 2, 4)),
    "fsdp with LoRA in bf16": (LORA, (2, 4)),
    "ddp": (("train.strategy=ddp",), (2,)),
}


def write_start(folder: Path) -> Path:
    """Write the model and a few tokenized lines into one folder, and return it."""
    from training.language import prepare
    from trainway.data.store.versions import Store
    from trainway.recipes.data_kinds import register
    from trainway.recipes.language import texts
    from trainway.spec.model import Data

    start, lines, home = folder / "start", folder / "lines.txt", Home.open(folder / "home")
    start.mkdir()
    lines.write_text("".join(f"{n} and {n + 1} make {2 * n + 1}.\n" for n in range(40)))
    version = register(home, "lines", Data(source=str(lines)))
    packed = texts.pack(Store(home), version.digest, ["train", "val"])
    prepare.write_initial_model({"name": MODEL, "pretrained": True}, [], LENGTH, 0, str(start))
    prepare.tokenize(str(start), str(packed), [], LENGTH, str(start))
    return start


def rank_memory(bench: Bench) -> Iterator[Row]:
    """Yield the ranks' peak megabytes while the model is loaded, and over the whole training."""
    start = write_start(bench.scratch / "sharding")
    program = sys.executable, "-m", "benchmarks.speed.rank_memory", start
    for name, (overrides, counts) in CASES.items():
        for ranks in counts:
            with tempfile.TemporaryDirectory() as folder:
                out = run(
                    BIN / "trainway", "launch", "-n", ranks, "--", *program, folder, *overrides
                )[1]
            by_rank = json.loads(next(line for line in out.splitlines() if '"loading"' in line))
            for phase in ("loading", "training"):
                peaks = [round(peak[phase]) for peak in by_rank]
                yield Row(f"MB a rank, {phase}: {name} on {ranks}", peaks)
