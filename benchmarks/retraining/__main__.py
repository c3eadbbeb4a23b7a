"""Both kinds of error of the gate, over a year of nightly retraining that nobody watches.

    python -m benchmarks.retraining DATA [--only adult] [--nights 365] [--seed 0]

DATA is a folder with tabular/adult.csv, tabular/california_housing.csv and MNIST's files in mnist.
Every model is also scored on a reserve that is never exported, which shows how good it really is.
No held version is ever approved. A bad promotion is counted, and rolled back the next morning.
"""

from __future__ import annotations

import argparse
import importlib
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas

from benchmarks.retraining import exports
from benchmarks.retraining.exports import LABEL, Source
from benchmarks.retraining.in_process import Fitted, Images, InProcess, Tables
from trainway.core.caches import discard
from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.core.privacy import turn_telemetry_off
from trainway.models.registry import Registry
from trainway.pipeline import lifecycle
from trainway.pipeline.stages.dataset import register_dataset
from trainway.pipeline.stages.environment import build_environment
from trainway.pipeline.stages.evaluation import score_against_champion
from trainway.pipeline.stages.registration import register_model
from trainway.pipeline.start import open_run
from trainway.runs.results import RegisteredModel

FAULT_EVERY = 7  # nights, on average
# On the reserve, by the error rate or the mean squared error, beside that of the rule's champion.
CLEARLY_BETTER = {"10% better": 0.9, "25% better": 0.75}
BAD, COLLAPSED = 1.1, 1.5  # the last is within the segment or any class


def errors(model: Fitted, frame: pandas.DataFrame) -> np.ndarray:
    predicted, labels = model.predict(frame), frame[LABEL].to_numpy()
    return (predicted != labels).astype(float) if model.classes else (predicted - labels) ** 2


class Rule:
    """One way to choose champions, with the count of its mistakes."""

    def __init__(self, source: Source) -> None:
        reserve = source.reserve
        parts = [reserve[source.segment[0]] == source.segment[1]] if source.segment else []
        if not source.is_regression:
            parts += [reserve[LABEL] == name for name in reserve[LABEL].unique()]
        self.parts = [part.to_numpy() for part in parts]
        self.champion: Fitted | None = None
        self.errors = np.empty(0)
        self.counts: Counter[str] = Counter()
        self.bad_by_fault: Counter[str] = Counter()

    def note(self, model: Fitted, own: np.ndarray, is_promoted: bool, fault: str | None) -> bool:
        """Count a night's decision, and return whether it must be rolled back."""
        is_bad = False
        if self.champion:
            falls = ((own[part].mean(), self.errors[part].mean()) for part in self.parts)
            # An error rate must also rise by ten points, or a class of few errors would count.
            floor = 0.1 if model.classes else 0
            has_collapsed = any(now > max(COLLAPSED * then, then + floor) for now, then in falls)
            is_bad = own.mean() > BAD * self.errors.mean() or has_collapsed
            for name, ratio in CLEARLY_BETTER.items():
                if own.mean() < ratio * self.errors.mean() and not (is_bad or fault):
                    self.counts.update({name: 1, f"{name}, not promoted": int(not is_promoted)})
        self.counts.update(
            {
                "promoted": int(is_promoted),
                "bad": int(is_bad),
                "bad promoted": int(is_bad and is_promoted),
            }
        )
        if is_promoted and is_bad:
            self.bad_by_fault[fault or "none"] += 1
        elif is_promoted:
            self.champion, self.errors = model, own
        return is_promoted and is_bad

    def summary(self) -> dict[str, object]:
        last = {"last champion's error": float(self.errors.mean())}
        return {**self.counts, "bad promoted by fault": self.bad_by_fault} | last


def retrain(home: Home, spec: Path, recipe: InProcess) -> tuple[Fitted, RegisteredModel]:
    run = open_run(home, str(spec))
    with lifecycle.drive_with_tracking(run):
        dataset = register_dataset(run)
        build_environment(run)
        if not run.read().mlflow:
            lifecycle.begin_tracking(run)
        model = recipe.fit(run)
        registered = register_model(run, score_against_champion(run, dataset, 0))
    assert registered
    return model, registered


def simulate(source: Source, nights: int, seed: int, folder: Path) -> dict[str, object]:
    home, random = Home.open(folder / "home"), np.random.default_rng(seed)
    name, recipe = ("image", Images()) if source.is_images else ("tabular", Tables())
    importlib.import_module(f"trainway.recipes.{name}.driver").DRIVER = recipe
    faults = exports.OF_IMAGES if source.is_images else exports.OF_TABLES
    kinds = list(random.permutation(list(faults)))
    gate, higher, counts = Rule(source), Rule(source), Counter[str]()
    for night in range(nights):
        frame, fault = source.night(night / nights), None
        if night and random.random() < 1 / FAULT_EVERY:
            fault = kinds[counts["faulty nights"] % len(kinds)]
            frame = faults[fault](frame, source, random)
            counts["faulty nights"] += 1
        data = {"source": str(exports.write_export(frame, folder))}
        data |= {} if source.is_images else {"label": LABEL}
        model_name = {"model": {"name": "small-cnn"}} if source.is_images else {}
        (spec := folder / "nightly.yaml").write_text(
            json.dumps({"recipe": name, "data": data} | model_name)
        )
        try:
            model, verdict = retrain(home, spec, recipe)
        except BadInput:
            counts["refused before training"] += 1
            continue
        own, held_out = errors(model, source.reserve), recipe.held_out
        is_higher = not higher.champion or (
            errors(model, held_out).mean() < errors(higher.champion, held_out).mean()
        )
        higher.note(model, own, is_higher, fault)
        ratio = own.mean() / gate.errors.mean() if gate.champion else 1
        if gate.note(model, own, verdict.promoted, fault):
            Registry(home).rollback("nightly")
        counts["faulty nights held" if fault else "clean nights held"] += verdict.awaits_approval
        with (folder / "nights.log").open("a") as log:
            print(f"{night} {fault or 'clean'} {ratio:.3f} {verdict.reason}", file=log)
        for packed in (*home.root.glob("cache/table-*"), *home.root.glob("cache/shards-*")):
            discard(packed)
    return {"nights": nights, **counts, "gate": gate.summary(), "higher score": higher.summary()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=exports.SOURCES)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the homes and each night's verdict")
    arguments = parser.parse_args()
    turn_telemetry_off()
    for name in [arguments.only] if arguments.only else exports.SOURCES:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(arguments.keep or scratch, name).absolute()).mkdir(parents=True)
            found = simulate(
                exports.SOURCES[name](arguments.data), arguments.nights, arguments.seed, folder
            )
        print(json.dumps({name: found}, indent=1), flush=True)


if __name__ == "__main__":
    main()
