"""False alarms of `trainway drift` on real data, and how often it finds a real shift.

    python -m benchmarks.drift --table adult.csv --label Salary --images imagenette2-160 --model NAME

The model, in the default home, observes every image once as it is and once darkened. Each trial
then draws a reference and new inputs apart from each other, from those or from the table's rows.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from PIL import Image

from trainway.core.home import Home
from trainway.core.progress import silent
from trainway.evaluation.drift import compare
from trainway.evaluation.drift_reference import Observation, summarise
from trainway.production.drift import Observer
from trainway.production.model_runs import RegisteredVersion

RANDOM = np.random.default_rng(0)
SHIFTED_TRIALS = 50


def alarms(
    usual: list[Observation], other: list[Any], sizes: tuple[int, int], trials: int
) -> float:
    """`other` has each of the `usual` inputs in its changed form, or None if it no longer comes."""
    count = 0
    for _ in range(trials):
        order = RANDOM.permutation(len(usual))
        reference = summarise([usual[n] for n in order[: sizes[0]]])
        new = [other[n] for n in order[sizes[0] :] if other[n]][: sizes[1]]
        assert len(new) == sizes[1]
        count += any(shift.drifted for shift in compare(reference, new))
    return count / trials


def report(name: str, usual: list[Any], other: list[Any], sizes: list[Any], trials: int) -> None:
    for pair in sizes:
        share = alarms(usual, other, pair, trials)
        print(f"{name}, {pair[1]:,} beside {pair[0]:,}: {share:.1%} of {trials} trials", flush=True)


def of_table(file: Path, label: str, trials: int) -> None:
    frame = pandas.read_csv(file, skipinitialspace=True)

    def observed(frame: pandas.DataFrame) -> list[Observation]:
        rows = json.loads(frame.to_json(orient="records"))
        return [{"prediction": row.pop(label), "measures": row} for row in rows]

    usual = observed(frame)
    sizes = [(reference, new) for reference in (200, 6500) for new in (100, 1000, 10_000)]
    report("Unshifted rows", usual, usual, sizes, trials)
    for column in frame.select_dtypes("number").columns:
        scaled = observed(frame.assign(**{column: frame[column] * 10}))
        report(f"{column} times 10", usual, scaled, [(6500, 100)], SHIFTED_TRIALS)


def of_images(folder: Path, model: str, trials: int) -> None:
    observer = Observer(RegisteredVersion.find(Home.open(), model), (), silent)
    classes = sorted(folder.glob("val/*"))
    with tempfile.TemporaryDirectory() as dark:
        for file in folder.glob("val/*/*"):
            (copy := Path(dark, file.relative_to(folder))).parent.mkdir(parents=True, exist_ok=True)
            Image.open(file).point(lambda value: value * 0.7).save(copy, quality=95)
        # In three parts, each of which is small enough to be observed whole and in order.
        parts = [classes[start::3] for start in range(3)]
        usual, darkened = (
            [one for part in parts for one in observer.of([f"{root}/val/{c.name}" for c in part])]
            for root in (folder, dark)
        )
    report("Unshifted images", usual, usual, [(1000, 100), (1000, 2000)], trials)
    report("Darkened to 70%", usual, darkened, [(1000, 100)], SHIFTED_TRIALS)
    commoner = sorted({one["prediction"] for one in usual})[:2]
    mixed = [
        one if one["prediction"] in commoner or RANDOM.random() < 0.25 else None for one in usual
    ]
    report("Two of ten classes are half", usual, mixed, [(1000, 100), (1000, 500)], SHIFTED_TRIALS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--label", help="the column that stands for the prediction")
    parser.add_argument("--images", type=Path, help="with val/CLASS/IMAGE")
    parser.add_argument("--model")
    parser.add_argument("--trials", type=int, default=200)
    arguments = parser.parse_args()
    if arguments.table:
        of_table(arguments.table, arguments.label, arguments.trials)
    if arguments.images:
        of_images(arguments.images, arguments.model, arguments.trials)


if __name__ == "__main__":
    main()
