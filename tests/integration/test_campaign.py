"""Runs of every recipe that meet a kill or a full disk at a random moment of each stage.

Each has a new home, so every stage has its whole work to do. It must end as an undisturbed run does.
`CAMPAIGN_TRIALS` sets their number; 48 is one of each kind.
"""

import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.support import faults
from tests.support.damage import small_disk
from tests.support.paths import ROOT
from tests.support.processes import processes_of, wait_for
from tests.support.recipes import RECIPES, write_spec
from trainway.core.home import Home
from trainway.pipeline.start import open_run
from trainway.runs.record import STAGES

pytestmark = pytest.mark.release
TRIALS = int(os.environ.get("CAMPAIGN_TRIALS", 12 * len(RECIPES)))
SHORTER = {
    "image": ["train.epochs=4", "train.checkpoint_steps=15", "compute.processes_per_node=2"],
    "detection": ["train.epochs=4", "train.checkpoint_steps=5", "gate.min=null"],
    "segmentation": ["train.epochs=4", "train.checkpoint_steps=5", "gate.min=null"],
    "language": ["train.epochs=4", "train.checkpoint_steps=15"],
    "tabular": ["train.folds=3"],
    "script": ["script.command=python resumable.py --out {output}", "data.source=builtin://digits"],
}


def driver(run, *words):
    argv = [sys.executable, "-m", "tests.support.struck_driver", run.home.root, run.id, *words]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        list(map(str, argv)), env=env, capture_output=True, text=True, timeout=600
    )


@pytest.fixture(scope="module")
def undisturbed(new_home, tmp_path_factory, request):
    """By recipe, its spec and a run of it."""
    made = {}

    def of(recipe):
        if recipe not in made:
            folder, case = tmp_path_factory.mktemp(recipe), RECIPES[recipe]
            tree = (
                case.long_spec(folder, request)
                if case.long_spec
                else case.example(folder, request).spec
            )
            spec = write_spec(folder, recipe, tree, 1)
            run = open_run(new_home(), spec, None, SHORTER[recipe])
            assert driver(run, "").returncode == 0
            made[recipe] = spec, run
        return made[recipe]

    return of


def case_of(number):
    recipe, stage = list(RECIPES)[number // 12 % len(RECIPES)], STAGES[number % 6]
    return pytest.param(recipe, stage, ["kill", "disk"][number // 6 % 2], number)


@pytest.mark.parametrize(("recipe", "stage", "fault", "seed"), map(case_of, range(TRIALS)))
def test_a_run_ends_as_an_undisturbed_one(
    undisturbed, new_home, tmp_path, record_property, recipe, stage, fault, seed
):
    spec, calm = undisturbed(recipe)
    chance, expected = random.Random(seed), calm.read()
    delay = chance.uniform(0, expected.stages[stage].seconds)
    with small_disk(tmp_path / "disk") if fault == "disk" else nullcontext(tmp_path) as disk:
        home = Home.open(shutil.copytree(new_home().root, disk / "home"))
        run = open_run(home, spec, None, SHORTER[recipe])
        aim = "disk" if fault == "disk" else chance.choice(["driver", "job", "job"])
        first = driver(run, tmp_path / "hit.json", stage, delay, aim)
        hit = json.loads(Path(tmp_path, "hit.json").read_text())
        record_property("hit", hit)
        if fault == "disk":
            error = run.read().error
            assert error, first.stderr
            assert "disk is full" in error.cause and str(home.root) in error.cause, first.stderr
            (disk / "filler").unlink()
        if hit["victim"] in ("disk", "driver"):
            first = driver(run, "")
        assert first.returncode == 0, first.stderr
        record = run.read()
        assert record.model.weights_sha256 == expected.model.weights_sha256
        assert record.metrics == expected.metrics or recipe == "script"
        for name in ("train/loss", "loss"):
            assert faults.curve(run, name) == faults.curve(calm, name)
        assert (
            record.attempts[-1].resumed_from_step >= hit["saved_step"] or len(record.attempts) == 1
        )
        wait_for(lambda: not processes_of(run.folder), 30)
        assert faults.counts(run) == (["FINISHED"], 1)
