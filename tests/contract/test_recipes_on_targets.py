"""Each recipe on each target, killed in the middle."""

import json
import os
from pathlib import Path

import pytest

from tests.support.data import orders
from tests.support.faults import kill_in
from tests.support.processes import wait_for
from tests.support.recipes import RECIPES, VARIANTS, write_spec
from tests.support.runs import driven_beside, run_stages
from tests.support.specs import GATED, table_spec
from tests.support.targets import TARGETS, profile_for, two_ranks_on
from trainway.pipeline.start import open_run

pytestmark = pytest.mark.release


def targets_for(recipe):
    return [name for name, case in TARGETS.items() if recipe not in case.not_killed]


PAIRS = [
    (recipe, target)
    for recipe, case in RECIPES.items()
    if case.long_spec
    for target in targets_for(recipe)
] + [(name, "local") for name, case in VARIANTS.items() if case.long_spec]


@pytest.fixture(scope="module")
def undisturbed():
    """By recipe: a spec, and the weights that it gives on two local ranks when left alone."""
    return {}


@pytest.mark.parametrize(("recipe", "target"), PAIRS)
def test_a_killed_rank_costs_nothing(
    home, new_home, undisturbed, recipe, target, request, tmp_path, tmp_path_factory
):
    def savers():
        """Unlike `rglob`, `os.walk` passes over a folder that has just been renamed."""
        found = set()
        for place, folders, files in os.walk(tmp_path_factory.getbasetemp()):
            folders[:] = set(folders) - {"code", "environments"}  # which are large
            if "rank-1.saver.json" in files:
                found.add(Path(place, "rank-1.saver.json"))
        return found

    if recipe not in undisturbed:
        folder = tmp_path_factory.mktemp(recipe)
        spec = write_spec(
            folder, recipe, (RECIPES | VARIANTS)[recipe].long_spec(folder, request), ranks=2
        )
        undisturbed[recipe] = spec, run_stages(new_home(), spec).read().model.weights_sha256
    (spec, weights), earlier = undisturbed[recipe], savers()
    site = profile_for(target, request, tmp_path / "storage")
    run = open_run(home, spec, site, two_ranks_on(target))
    ending, folder = driven_beside(run), run.target.storage.path(f"runs/{run.id}/train")
    saver = wait_for(lambda: ending.done() or savers() - earlier, 400)
    wait_for(lambda: ending.done() or run.target.storage.sizes(folder, "complete.json"))
    assert not ending.done(), ending.result()
    kill_in(run, json.loads(saver.pop().read_text()))
    record = ending.result(600)
    assert [(a.state, a.resumed_from_step > 0) for a in record.attempts] == [
        ("failed", False),
        ("succeeded", True),
    ]
    assert (record.model.weights_sha256, record.model.promoted) == (weights, True)


@pytest.mark.parametrize("target", targets_for("tabular"))
def test_a_killed_fit_keeps_its_folds(home, target, request, tmp_path):
    site = profile_for(target, request, tmp_path / "storage")
    orders().to_csv("t.csv", index=False)
    (tmp_path / "gated.py").write_text(GATED)
    (fits := tmp_path / "fits").touch()
    spec = table_spec("t.csv", "late", model={"name": "gated:Gated"}, train={"folds": 2})
    run = open_run(home, spec, site, [f"env.FITS={fits}"])
    ending = driven_beside(run)
    wait_for(lambda: ending.done() or len(fits.read_text().split()) == 2, 400)
    assert not ending.done(), ending.result()
    kill_in(run, int(fits.read_text().split()[1]))
    record = ending.result(600)
    assert [attempt.resumed_from_step for attempt in record.attempts] == [0, 1]
    assert (record.model.promoted, record.metrics["cv_accuracy"] > 0.9) == (True, True)
