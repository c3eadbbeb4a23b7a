"""The parts of a sweep that need no job."""

import json
import math
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainway.pipeline import sweep_space
from trainway.pipeline.validation import flow_issues, load_spec
from trainway.runs.record import Trial
from trainway.spec.issues import InvalidSpec
from trainway.spec.model import Spec
from trainway.studies import slots
from trainway.studies.search import Search
from trainway.targets.topology import Node

LR = "sweep.space.train.lr={min: 1e-4, max: 1, log: true}"


def search(*overrides, lower=False):
    return Search(load_spec("digits", overrides).sweep, lower)


def trial(number, params, state="succeeded", *curve):
    score = curve[-1] if curve else None
    return Trial(
        number=number,
        run_id="",
        params=params,
        state=state,
        score=score,
        curve=dict(enumerate(curve, 1)),
    )


def test_values_keep_their_meaning_through_a_file_and_a_stored_record(tmp_path):
    (tmp_path / "specs").mkdir()
    (file := tmp_path / "specs/s.yaml").write_text(
        """
sweep:
  search: grid
  space:
    train.lr: [1e-3]
    train.augment: [false]
    train.clip_norm: [null]
    model.weights: [first.pt]
    model.args.act: ["1"]
    model.args.depths: [[2, 2]]
    env.VERSION: [1.10]
    tags.note: ["a: b, 'c' é"]
    compute.time_limit: [02:30:00]
"""
    )
    stored = Spec.model_validate(json.loads(load_spec(str(file)).model_dump_json()))
    (params,) = Search(stored.sweep, False).planned()
    own = sweep_space.trial_spec(stored, params)
    assert (own.train.lr, own.train.augment.crop, own.train.clip_norm) == (0.001, False, None)
    assert own.model.weights == str(tmp_path / "specs/first.pt")
    assert own.model.args == {"act": "1", "depths": [2, 2]}
    assert (own.env, own.tags) == ({"VERSION": "1.10"}, {"note": "a: b, 'c' é"})
    assert (own.compute.time_limit, own.sweep) == ("02:30:00", None)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([], "a sweep needs one"),
        (["sweep.space.train.lrr=[1]"], "Did you mean train.lr"),
        (["sweep.space.train.lr=[0.1, -1]"], "train.lr = -1: it should be greater than 0"),
        (["sweep.space.train.lr=0.1"], "give a list"),
        (["sweep.space.train.lr=[]"], "at least 1"),
        (["sweep.space.train.lr={min: 1, max: 0.1}"], "min must be below max"),
        (["sweep.space.train.lr={min: 0, max: 1, log: true}"], "min above zero"),
        (["sweep.space={train: {lr: [1]}}"], "with dots"),
        (["sweep.space.train.epochs={min: 1.5, max: 3}"], "valid integer"),
        (["sweep.space.train.optimizer=[adamw, sdg]"], "Did you mean sgd"),
        (["sweep.space.model.weights=[absent.pt]"], "no such file"),
        (["sweep.space.gate.min=[0.5]"], "cannot vary"),
        (["sweep.space.train.early_stopping=[true, false]"], "would not compare"),
        ([LR, "sweep.search=grid"], "a grid needs"),
        (
            ["sweep.space.train.seed={min: 0, max: 9999}", "sweep.search=grid", "sweep.trials=5"],
            "up to 1,000 even steps",
        ),
        (
            [
                "sweep.space={train.seed: {min: 0, max: 99}, train.epochs: {min: 1, max: 99}}",
                "sweep.search=grid",
            ],
            "over 1,000 points",
        ),
        (["sweep.space.data.val_fraction=[0.1, 0.2]"], "would not compare"),
        (["sweep.space.train.lr={min: 0.1, max: much}"], "train.lr.max = 'much': give a number"),
        ([LR, "sweep.metric=macro_f1"], "not scored in training"),
        ([LR, "sweep.dask=local"], "recipe tabular"),
    ],
)
def test_a_mistaken_sweep_is_refused_before_it_starts(home, overrides, words):
    with pytest.raises(InvalidSpec, match=words):
        load_spec("digits", overrides, None, partial(flow_issues, "sweep", home))


def test_a_grid_has_each_point_once():
    found = search(
        "sweep.search=grid",
        "sweep.space.train.mixup={min: 0, max: 0.3, step: 0.1}",
        "sweep.space.train.epochs={min: 2, max: 3}",
    ).planned()
    assert sorted(tuple(one.values()) for one in found) == [
        (mixup, epochs) for mixup in (0, 0.1, 0.2, 0.3) for epochs in (2, 3)
    ]


@settings(max_examples=20)
@given(st.floats(1e-8, 10), st.floats(1.0001, 1000), st.integers(0, 1000), st.booleans())
def test_draws_lie_in_range_and_a_larger_budget_begins_with_the_same(low, factor, seed, log):
    own = "sweep.search=random", f"sweep.seed={seed}", "sweep.space.train.mixup={min: 0, max: 1}"
    own += (f"sweep.space.train.lr={{min: {low!r}, max: {low * factor!r}, log: {log}}}",)
    few, more = (search(*own, f"sweep.trials={count}").planned() for count in (4, 8))
    assert few == more[:4] and len({one["train.lr"] for one in more}) > 4
    assert all(low <= one["train.lr"] <= low * factor for one in more)
    assert any(0 < one["train.mixup"] < 1 for one in more)  # though it was written in whole numbers


def test_tpe_closes_in_on_the_best_value_and_repeats_no_point():
    own, trials = search(LR, "sweep.trials=30", lower=True), []
    for number in range(1, 31):
        params = own.next(trials)
        trials.append(trial(number, params, "succeeded", abs(math.log10(params["train.lr"]) + 3)))
    assert sum(one.score for one in trials[-10:]) < 0.6 * sum(one.score for one in trials[:10])
    own, trials = search("sweep.space.train.epochs=[1, 2, 3]"), []
    while params := own.next(trials):
        trials.append(trial(len(trials) + 1, params, "failed"))
    assert sorted(one.params["train.epochs"] for one in trials) == [1, 2, 3]


@pytest.mark.parametrize("rule", ["median", "halving", "off"])
@pytest.mark.parametrize("sign", [1, -1])
def test_only_a_trial_that_trails_is_weak(rule, sign):
    own, point = search(LR, f"sweep.prune={rule}", lower=sign < 0), {"train.lr": 0.1}
    done = [trial(n, point, "succeeded", sign * n, sign * (n + 5)) for n in (1, 2, 3, 4)]
    assert own.is_weak(trial(5, point, "running", sign * 0.5), done) == (rule != "off")
    assert not own.is_weak(trial(5, point, "running", sign * 4.5), done)
    assert not own.is_weak(trial(5, point, "running", sign * 0.5), [])


def test_importance_finds_the_setting_that_matters():
    own = search(
        LR, "sweep.space.train.mixup={min: 0, max: 1}", "sweep.search=random", "sweep.trials=40"
    )
    trials = [trial(n, one, "succeeded", one["train.mixup"]) for n, one in enumerate(own.planned())]
    assert own.importance(trials)["train.mixup"] > 0.6 and own.importance(trials[:2]) == {}


@given(
    st.integers(1, 64),
    st.integers(0, 8),
    st.sampled_from(["auto", 1, 2]),
    st.sampled_from(["auto", 3, 50]),
)
def test_trials_share_neither_a_core_nor_a_gpu(cores, gpus, ranks, parallel):
    own = LR, "sweep.search=random", f"sweep.parallel={parallel}", "compute.device=auto"
    spec = load_spec("digits", [*own, f"compute.processes_per_node={ranks}"])
    found = slots.divide(spec, Node(cores, 2**40, "cuda" if gpus else "cpu", gpus))
    each = 1 if ranks == "auto" else ranks
    room = min(cores // each, gpus // each if gpus else cores)
    assert found.count == max(1, min(room, 20, 20 if parallel == "auto" else parallel))
    assert found.count * each * found.settings["compute.threads"] <= max(cores, each)
