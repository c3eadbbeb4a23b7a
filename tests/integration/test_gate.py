"""A table's model becomes the champion only on evidence."""

import re
from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image

from tests.support.processes import command
from tests.support.runs import evaluated, run_stages
from tests.support.sources import write_pictures
from tests.support.specs import small, table_spec
from tests.support.tables import customers
from trainway import Client
from trainway.core.errors import BadInput
from trainway.models.registry import Registry
from trainway.runs.webhooks import news_of


def train(home, frame, *overrides, test=None):
    Path("data").mkdir(exist_ok=True)
    frame.to_csv("data/train.csv", index=False)
    if test is not None:
        test.to_csv("data/test.csv", index=False)
    return run_stages(home, table_spec("data", "churn"), overrides).read()


def outcome(record):
    return record.model.promoted, record.model.awaits_approval, record.exit_status


PROMOTED, HELD, REJECTED = (True, False, 0), (False, True, 3), (False, False, 0)


def test_a_leak_is_held_until_a_person_or_the_spec_decides(home, capsys):
    frame = customers()
    frame["reason"] = np.where(frame.churn == "yes", "price", "")
    held = train(home, frame)
    assert (outcome(held), news_of(held)[0]) == (HELD, "awaits_approval")
    for words in (
        "column reason",
        "data.columns.reason=ignore",
        "`trainway models approve spec 1`",
    ):
        assert words in held.model.reason
    assert Registry(home).champion("spec") is None
    settled = train(
        home, frame, "data.source=spec:1", "data.columns.reason=category", "model_name=other"
    )
    assert outcome(settled) == PROMOTED
    assert command(capsys, "models", "approve", "spec", 1)["champion"] == 1


def test_a_model_no_better_than_a_constant_is_held_unless_that_is_accepted(home):
    held = train(home, customers(), "model.name=DummyClassifier")
    assert (outcome(held), held.gate.baseline.score) == (HELD, held.gate.score)
    assert "gate.accept=[baseline]" in held.model.reason
    accepted = train(home, customers(), "model.name=DummyClassifier", "gate.accept=[baseline]")
    assert outcome(accepted) == PROMOTED


def test_a_lost_class_is_held_unless_it_is_dropped(home):
    frame = customers(900)
    frame.loc[(frame.usage > 0.5) & (frame.tenure % 2 == 0), "churn"] = "fraud, or so"
    assert outcome(train(home, frame)) == PROMOTED
    frame = frame[frame.churn != "fraud, or so"]
    held = train(home, frame)
    assert (outcome(held), held.champion.classes_removed) == (HELD, ["fraud, or so"])
    line = re.search(r"gate.dropped_classes=.*?\]", held.model.reason)[0]
    assert outcome(train(home, frame, line)) == PROMOTED


def test_labels_that_are_swapped_in_a_rolling_export_hold_the_version(home):
    frame = customers(1500)
    assert outcome(train(home, frame[:900])) == PROMOTED
    swapped = frame.assign(churn=frame.churn.map({"yes": "no", "no": "yes"}))
    held = train(home, swapped[600:])
    assert (outcome(held), "gate.accept=[changed_data]" in held.model.reason) == (HELD, True)


def test_labels_that_are_swapped_in_one_slice_of_every_split_hold_the_version(home):
    frame = customers(3000).assign(region=lambda f: f.region.where(f.tenure > 50, "Islands"))
    stump = ["model.name=DecisionTreeClassifier", "model.args.max_depth=1"]
    assert outcome(train(home, frame, *stump)) == PROMOTED
    swapped = frame.churn.map({"yes": "no", "no": "yes"}).where(
        frame.region == "Islands", frame.churn
    )
    held = train(home, frame.assign(churn=swapped), "gate.class_margin=null")
    assert (outcome(held), "Where region is Islands" in held.model.reason) == (HELD, True)


def test_an_export_that_lost_a_range_of_labels_or_a_slice_is_held(home):
    frame = customers(2000).assign(churn=lambda f: 100 * f.usage + 30 * f.spend + f.tenure / 20)
    stump = ["model.name=DecisionTreeRegressor", "model.args.max_depth=1"]
    assert outcome(train(home, frame, *stump)) == PROMOTED
    for kept, words in [
        (frame.churn < frame.churn.median(), "the label is between"),
        (frame.region != "West", "region is West, of which"),
    ]:
        held = train(home, frame[kept], "model.name=linear")
        assert (outcome(held), held.champion.test.shown) == (HELD, True)
        assert words in held.model.reason
    renamed = frame.assign(region=frame.region.replace({"West": "Coast"}))
    assert outcome(train(home, renamed[:1500], "model.name=linear")) == PROMOTED


def test_copies_count_in_no_score_here_or_in_another_home(home, new_home, monkeypatch):
    frame, fresh = customers(), customers(80, seed=1, first=1000)
    mixed = train(home, frame, test=pandas.concat([frame[:60], fresh]))
    assert (outcome(mixed), mixed.metrics["samples"], mixed.metrics["left_out"]) == (
        PROMOTED,
        80,
        60,
    )
    pandas.concat([frame, fresh]).to_csv("all.csv", index=False)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Registry(home).uri)
    for where in (home, new_home()):
        scores = evaluated(where, "spec/1", "all.csv").metrics
        assert (scores["samples"], scores["left_out"]) == (80, 300)
        assert scores["accuracy"] == mixed.metrics["accuracy"]
    with pytest.raises(BadInput, match="trained on all 300"):
        evaluated(home, "spec/1", "data/train.csv")
    copied = train(home, frame, test=frame[:60])
    assert (outcome(copied), copied.gate.score) == (HELD, None)


def test_two_models_are_compared_only_on_what_neither_trained_on(home):
    frame, fresh = customers(1500), customers(300, seed=1, first=5000)
    memorises = ["model.name=DecisionTreeClassifier"]
    assert outcome(train(home, frame[:400], *memorises, test=fresh)) == PROMOTED
    few = train(
        home, frame[400:], "model.name=linear", test=pandas.concat([frame[:400], fresh[:10]])
    )
    assert (outcome(few), few.champion.left_out) == (HELD, 400)
    fair = train(home, frame[400:], "model.name=linear", test=pandas.concat([frame[:400], fresh]))
    assert (outcome(fair), fair.champion.test.samples, fair.metrics["samples"]) == (
        PROMOTED,
        300,
        700,
    )
    assert fair.champion.score == Client().models.card("spec/1").scores["accuracy"]


def test_a_gain_overall_hides_no_collapse(home):
    def with_islands(frame):
        return frame.assign(region=frame.region.where(frame.tenure > 40, "Islands"))

    def swapped(frame, where):
        return frame.assign(
            churn=frame.churn.mask(where, frame.churn.map({"yes": "no", "no": "yes"}))
        )

    test, frame = with_islands(customers(2000, 1, 10_000)), with_islands(customers(6000))
    test[test.region == "Islands"].to_csv("hard.csv", index=False)
    stump = [
        "model.name=DecisionTreeClassifier",
        "model.args.max_depth=1",
        "gate.class_margin=null",
    ]
    assert outcome(train(home, frame[:300], *stump, test=test)) == PROMOTED
    broken = swapped(frame, frame.region == "Islands")
    held = train(home, broken, "gate.class_margin=null")
    assert (outcome(held), held.champion.test.shown) == (HELD, True)
    assert "region is Islands" in held.model.reason
    assert [(one.value, one.is_worse) for one in held.slices][:2] == [
        ("Islands", True),
        ("North", False),
    ]
    assert "| region | Islands |" in Client().models.card("spec/2").markdown()
    assert "Islands" in (home / "runs" / held.run_id / "report/slices.csv").read_text("utf-8-sig")

    worse = train(
        home, broken, "gate.class_margin=null", "gate.slices=[]", "gate.datasets=[hard.csv]"
    )
    assert (outcome(worse), worse.slices, worse.gate.datasets[0].is_worse) == (REJECTED, [], True)
    # Where the held-out labels are swapped as well, the new model is far ahead.
    changed = train(home, swapped(frame, frame.usage >= 0), test=swapped(test, test.usage >= 0))
    assert (outcome(changed), "gate.accept=[changed_data]" in changed.model.reason) == (HELD, True)
    Client().data.register("hard.csv", "hard-cases", label="churn")
    good = train(home, frame, "gate.class_margin=null", "gate.datasets=[hard-cases]", test=test)
    assert (outcome(good), good.gate.datasets[0].samples) == (
        PROMOTED,
        sum(test.region == "Islands"),
    )


def test_a_class_that_an_export_draws_into_the_images_holds_the_version(home, tmp_path):
    names = [f"{label}/{n}.png" for label in ("dark", "light") for n in range(100)]
    folder = write_pictures(tmp_path / "set", names)
    run_stages(home, "digits", small(folder, "train.epochs=1"))
    Registry(home).promote("colours", 1)
    for name in names:
        image = Image.open(folder / name)
        image.paste("white" if "dark" in name else "black", (0, 0, 4, 3))
        image.save(folder / name)
    held = run_stages(home, "digits", small(folder, "gate.class_margin=null")).read()
    assert (outcome(held), "The images have changed" in held.model.reason) == (HELD, True)


def test_every_bound_must_be_met(home):
    missed = train(home, customers(), "gate.require={macro_f1: 0.5, loss: 0.01}")
    assert outcome(missed) == (False, False, 3)
    assert ("loss" in missed.model.reason, "macro_f1" in missed.model.reason) == (True, False)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("gate.slices=[regoin]", "Did you mean region"),
        ("gate.require={macro_f: 0.8}", "Did you mean macro_f1"),
        ("gate.require={r2: 0.8}", "no r2 for gate.require"),
        ("gate.datasets=[absent]", "No dataset is called absent"),
        ("gate.accept=[everything]", "baseline"),
    ],
)
def test_a_gate_that_cannot_be_applied_is_refused_before_the_queue(home, setting, words):
    with pytest.raises(BadInput, match=words):
        train(home, customers(), setting)
    assert list(home.root.glob("runs/*/train")) == []
