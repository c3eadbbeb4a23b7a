"""The measures of training itself."""

from __future__ import annotations

import json
import statistics
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from benchmarks.speed.measuring import BATCH, BIN, Bench, Row, history_of, program, run
from trainway.core.parallel import usable_cores
from trainway.pipeline.cpu_layout import MIN_STEPS

# The baseline's job: its model, batch, precision, optimizer, loss and range of crops.
SAME_JOB = (
    "train={batch_size: 64, image_size: 64, lr: 3e-3, precision: fp32, augment: {crop_min_scale: 0.08}}",
    "gate.min=null",
)
LEADERBOARD = 0.8743


def _baseline(
    bench: Bench, data: Path, epochs: int, processes: int, workers: int, seed: int = 0, **env: str
) -> tuple[float, list[dict[str, Any]]]:
    """The whole command's seconds, and what it prints after each epoch."""
    start: list[object] = [sys.executable]
    env |= {"ACCELERATE_USE_CPU": "1"} if bench.device == "cpu" else {}
    if processes > 1:
        start = [
            BIN / "torchrun",
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={processes}",
        ]
        env["OMP_NUM_THREADS"] = str(max(1, usable_cores() // processes))
    settings = {"data_dir": data, "model": "resnet18", "image_size": 64, "epochs": epochs}
    settings |= {"batch_size": BATCH // processes, "workers": workers, "seed": seed}
    seconds, out = run(
        *start, bench.baseline, *(f"--{k}={v}" for k, v in settings.items()), env=env
    )
    return seconds, [json.loads(line) for line in out.splitlines() if line.startswith('{"epoch"')]


def _baseline_speed(bench: Bench, processes: int, workers: int, **env: str) -> float:
    first, second = _baseline(bench, bench.some(bench.epoch), 2, processes, workers, 0, **env)[1]
    return bench.epoch / (second["seconds"] - first["seconds"])


def _scripts(bench: Bench, *processes: int) -> dict[str, Callable[[], float]]:
    return {
        f"the script, with {count} processes and {workers} workers": partial(
            _baseline_speed, bench, count, workers
        )
        for count in processes
        for workers in (0, 1, 2)
    }


def _best_workers(bench: Bench, found: dict[str, list[float]] | None = None) -> int:
    """For one process. On two, the script crashes in Imagenette's last, uneven validation batch."""
    if bench.workers is None:
        found = found or bench.in_turns(**_scripts(bench, 1))
        speeds = [statistics.median(found[name]) for name in _scripts(bench, 1)]
        bench.workers = speeds.index(max(speeds))
    return bench.workers


def images_per_second(bench: Bench, *overrides: str) -> float:
    """Like the baseline's: from the end of the first epoch's scoring to the end of the second's."""
    home, source = bench.new_home(), f"data.source={bench.some(bench.epoch)}"
    own = ["train.epochs=2", "train.checkpoint_steps=1000000"]  # no baseline saves either
    own += ["compute.processes_per_node=1"] * (bench.device != "cpu")  # or takes a second GPU
    found = bench.train(home, "imagenette-cpu", *SAME_JOB, source, *own, *overrides)[1]
    first, second, *_ = (row["time"] for row in history_of(home, found) if "epoch" in row)
    print(json.dumps(found["step_time"]), file=sys.stderr)
    return bench.epoch / (second - first)


def augmentation(bench: Bench) -> Iterator[Row]:
    given = bench.some(bench.epoch), bench.scratch / "augmentation"
    found = bench.in_turns(
        **{
            side: partial(program, "augmenting", side, *given)
            for side in ("trainway", "torchvision")
        }
    )
    yield Row("Augmented images/s on a core", *found.values(), at_least=6, note="ImageFolder")


def throughput(bench: Bench) -> Iterator[Row]:
    scripts = _scripts(bench, 1, 2) if bench.device == "cpu" else _scripts(bench, 1)
    lightning_workers = [0, 1]
    if bench.workers is not None:
        name = f"the script, with 1 processes and {bench.workers} workers"
        scripts, lightning_workers = {name: scripts[name]}, [bench.workers]
    others = {
        "a bare loop": partial(program, "bare_loop", bench.epoch // BATCH, "plain"),
        "a bare loop with Trainway's layers": partial(
            program, "bare_loop", bench.epoch // BATCH, "tuned"
        ),
    }
    for workers in lightning_workers if find_spec("lightning") else ():
        others[f"Lightning's Trainer, with {workers} workers"] = partial(
            program, "with_lightning", bench.some(bench.epoch), workers
        )
    found = bench.in_turns(trainway=partial(images_per_second, bench), **others, **scripts)
    _best_workers(bench, found)
    best = max(scripts, key=lambda name: statistics.median(found[name]))
    for name in (*scripts, *others):
        targets = {best: 1.4, "a bare loop": 0.95, "a bare loop with Trainway's layers": 0.9}
        target = targets.get(name)
        yield Row("Training images/s", found["trainway"], found[name], at_least=target, note=name)


def precision(bench: Bench) -> Iterator[Row]:
    """The default precision, in a run that is long enough for Trainway to try bf16."""
    chosen = set()

    def own_speed() -> float:
        speed = images_per_second(bench, "train.precision=auto", "train.epochs=5")
        adapted = next(bench.scratch.glob("home/runs/*/train/output/adapted.json"), None)
        chosen.add(json.loads(adapted.read_text())["precision"] if adapted else "fp32")
        return speed

    script = partial(_baseline_speed, bench, 1, _best_workers(bench))
    found = bench.in_turns(
        trainway=own_speed, fp32=script, bf16=partial(script, ACCELERATE_MIXED_PRECISION="bf16")
    )
    measure = f"Training images/s in {' or '.join(sorted(chosen))}"
    for name in ("fp32", "bf16"):
        yield Row(measure, found["trainway"], found[name], note=f"the script in {name}")


def ranks(bench: Bench) -> Iterator[Row]:
    def speed(count: int) -> float:
        return images_per_second(
            bench, f"compute={{device: cpu, threads: 1, processes_per_node: {count}}}"
        )

    found = bench.in_turns(two=partial(speed, 2), twice_one=lambda: 2 * speed(1))
    yield Row(
        "Images/s of two one-thread ranks", *found.values(), at_least=0.85, note="twice one rank"
    )


def _peak_megabytes(bench: Bench, data: Path) -> float:
    """The ranks' resident memory, less what is mapped from files, through one epoch."""
    peak, done, home = 0, threading.Event(), bench.new_home()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.2):
            with suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                sizes = (
                    one.memory_info()
                    for one in family
                    if "training.programs.train" in one.cmdline()
                    or one.name().startswith("trainway-rank")
                )
                peak = max(peak, sum(size.rss - size.shared for size in sizes))

    threading.Thread(target=watch, daemon=True).start()
    bench.train(home, "imagenette-cpu", *SAME_JOB, f"data.source={data}", "train.epochs=1")
    done.set()
    return peak / 1e6


def memory(bench: Bench) -> Iterator[Row]:
    tenth = len(list(bench.images.glob("train/*/*"))) // 10
    found = bench.in_turns(
        whole=partial(_peak_megabytes, bench, bench.some(10 * tenth)),
        tenth=partial(_peak_megabytes, bench, bench.some(tenth)),
    )
    yield Row("Peak MB of training", *found.values(), at_most=1.2, note="a tenth of the data")


def time_to_accuracy(bench: Bench) -> Iterator[Row]:
    """Both are whole commands. Ours registers and packs the images, and evaluates and registers the model."""
    workers, ours, theirs = _best_workers(bench), [], []

    def trainway() -> float:
        own = f"data.source={bench.images}", f"train.seed={len(ours)}"
        seconds, found = bench.train(bench.new_home(), "imagenette-quick", *own)
        ours.append(found["metrics"]["accuracy"])
        print(ours, {k: v["seconds"] for k, v in found["stages"].items()}, file=sys.stderr)
        return seconds

    def script() -> float:
        seconds, epochs = _baseline(bench, bench.images, 5, 1, workers, seed=len(theirs))
        theirs.append(epochs[-1]["accuracy"])
        print(theirs, file=sys.stderr)
        return seconds

    found, mean = bench.in_turns(trainway=trainway, script=script), statistics.mean
    note, reached = "the script's five epochs", mean(ours) >= mean(theirs)
    yield Row("Accuracy", ours, theirs, at_least=1, note=note, middle=mean)
    yield Row(
        "Seconds to it", *found.values(), at_most=1 / 2.5, note=note, counts=reached, middle=mean
    )


def layouts(bench: Bench) -> Iterator[Row]:
    """The ranks and threads that `auto` chooses, beside each other way to divide the cores."""
    images, cores = bench.some(bench.epoch), usable_cores()
    sources = {"mnist": bench.data.with_name("mnist")}
    sources |= {"imagenette-cpu": images, "imagenette-finetune": images}
    brief = "train.epochs=5", "train.validate=false", "gate.min=null"
    chosen = {}

    def speed(preset: str, count: object) -> float:
        own = f"data.source={sources[preset]}", f"compute.processes_per_node={count}"
        steps = f"train.max_steps={MIN_STEPS if preset == 'mnist' else 100}"  # which is timed first
        found = bench.train(bench.warm_home, preset, *brief, steps, *own, "compute.device=cpu")[1]
        chosen[count] = found["compute"]["processes_per_node"]
        return 1 / found["step_time"]["seconds"]

    for preset in sources:
        speed(preset, "auto")
        others = [n for n in (1, 2, 4, 8) if cores % n == 0 and n != chosen["auto"]]
        found = bench.in_turns(**{str(n): partial(speed, preset, n) for n in ("auto", *others)})
        for count in others:
            own, note = (
                (found["auto"], found[str(count)]),
                f"{count} ranks, and not {chosen['auto']}",
            )
            yield Row(f"Steps/s of {preset}", *own, at_least=0.9, note=note)


def leaderboard(bench: Bench) -> Iterator[Row]:
    home, scores, times = bench.new_home(), [], []
    for seed in range(bench.repeats):
        own = f"data.source={bench.images}", f"train.seed={seed}"
        seconds, found = bench.train(home, "imagenette-128", *own)
        scores.append(found["metrics"]["accuracy"])
        times.append(seconds)
    note = f"the leaderboard; {statistics.mean(times):.0f} s each"
    measure = "Accuracy at 128 px after 5 epochs"
    yield Row(measure, scores, [LEADERBOARD], at_least=1, note=note, middle=statistics.mean)
