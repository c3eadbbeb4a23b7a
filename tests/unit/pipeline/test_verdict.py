"""Promotion on evidence."""

import pytest

from tests.support.scores import rows
from trainway.evaluation import metrics
from trainway.evaluation.metric_names import lower_is_better
from trainway.evaluation.problems import MultiClass, problem_of
from trainway.pipeline.gate.doubts import compare_with_baseline
from trainway.pipeline.gate.evidence import evidence
from trainway.pipeline.gate.verdict import judge
from trainway.runs.results import Comparison, DatasetScore, Evaluation, GateResult
from trainway.spec.gate import Gate


def verdict(own, champion, known=None, groups=None, **settings):
    gate, classes = Gate(**settings), sorted({row["label"] for row in own})
    problem = problem_of(dict.fromkeys(classes, 1), False, None)
    new, old = (problem.scores(one) | {"per_sample": one} for one in (own, champion))
    better = "lower" if lower_is_better(gate.metric) else "higher"
    passed = GateResult(
        metric=gate.metric, min=None, score=new[gate.metric], passed=True, better=better
    )
    found = evidence(gate, problem, new, old, known, groups or {})
    compared = Comparison(version=1, score=old[gate.metric], **found)
    return judge(gate, Evaluation(metrics=new, champion=compared, gate=passed), [], "m", 2)


@pytest.mark.parametrize(
    ("own", "settings", "promoted", "words"),
    [
        ((82, 82), {}, False, "shows no improvement at 95%"),
        ((82, 82), {"confidence": 0.9}, True, "McNemar, p = 0.062"),
        ((82, 81), {"confidence": None}, True, "against 0.8000"),
        ((90, 90), {}, True, "The gain is +0.1000"),
        ((100, 75), {"class_margin": 0.03}, False, "recall of b falls by 0.0500"),
        ((100, 75), {}, True, "shows an improvement"),
        ((90, 90), {"metric": "loss"}, True, "lower is better. The gain is +0.1000"),
        ((70, 70), {"metric": "loss"}, False, "The gain is -0.1000"),
        ((90, 90), {"approval": True}, False, "Waiting for approval"),
    ],
)
def test_verdicts(own, settings, promoted, words):
    found = verdict(rows(*own), rows(80, 80), **settings)
    assert (found.promoted, words in found.reason) == (promoted, True), found.reason


def test_new_classes_other_samples_and_groups():
    grown = verdict(rows(80, 80, 80, classes="abc"), rows(80, 80, 0, classes="abc"), ["a", "b"])
    assert (grown.promoted, "does not know c" in grown.reason) == (True, True)
    assert "no results sample by sample" in verdict(rows(90, 90), rows(80, 80, size=99)).reason
    # All of the gain is on two patients.
    patients = {row["id"]: f"{row['label']} {int(row['id'][1:]) // 10}" for row in rows(0, 0)}
    assert not verdict(rows(90, 90), rows(80, 80), groups=patients).promoted


@pytest.mark.parametrize(("errors", "hopeless"), [(4, True), (5, False)])
def test_the_verdict_says_when_no_model_could_win(errors, hopeless):
    found = verdict(rows(100, 100), rows(100, 100 - errors))
    assert (found.promoted, "No model could" in found.reason) == (not hopeless, hopeless)


@pytest.mark.parametrize(
    ("own", "outcome"),
    [
        ((80, 80, 2), "Promoted"),
        ((80, 79, 2), "Waiting for approval"),
        ((73, 73, 2), "Not promoted"),
    ],
)
def test_a_new_class_needs_no_significant_gain(own, outcome):
    found = verdict(rows(*own, classes="abc"), rows(80, 80, 0, classes="abc"), ["a", "b"])
    assert found.reason.partition(":")[0] == outcome


def judged(score=0.9, champion=None, data_doubts=(), gate=None, **fields):
    passed = not fields.get("missed")
    result = GateResult(
        metric="accuracy", min=None, score=score, passed=passed, better="higher", **fields
    )
    scores = {} if score is None else {"accuracy": score}
    compared = Comparison(version=1, **champion) if champion else None
    gate = Gate(**{"metric": "auto", "confidence": None} | (gate or {}))
    found = judge(
        gate, Evaluation(metrics=scores, champion=compared, gate=result), data_doubts, "m", 2
    )
    assert found.awaits_approval == ("`trainway models approve m 2`" in found.reason)
    if found.awaits_approval:
        return "held for a doubt" if found.doubts else "held"
    return "promoted" if found.promoted else "rejected"


def further(score, is_worse=False):
    return [DatasetScore(dataset="hard", samples=9, score=score, champion=0.5, is_worse=is_worse)]


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ({"data_doubts": ["A leak."]}, "held for a doubt"),
        ({"doubts": ["No better."], "champion": {"score": 0.95}}, "held for a doubt"),
        ({"doubts": ["No better."], "missed": ["it misses gate.min"]}, "rejected"),
        ({"gate": {"approval": True}}, "held"),
        ({"score": None}, "held"),
        ({"score": None, "doubts": ["NaN."]}, "held for a doubt"),
        ({"score": None, "gate": {"metric": "accuracy"}}, "held for a doubt"),
        (
            {"score": None, "gate": {"min": 0.5, "accept": ["unscored"]}, "missed": ["x"]},
            "held for a doubt",
        ),
        ({"score": None, "gate": {"accept": ["unscored"]}}, "promoted"),
        ({"score": None, "gate": {"accept": ["unscored"]}, "champion": {"score": None}}, "held"),
        ({"champion": {"score": None, "is_unscored": True}}, "promoted"),
        ({"champion": {"score": None, "doubts": ["It is damaged."]}}, "held for a doubt"),
        ({"champion": {"score": 0.8, "doubts": ["A slice."]}}, "held for a doubt"),
        ({"champion": {"score": 0.95, "doubts": ["A slice."]}}, "rejected"),
        ({"champion": {"score": 0.8, "own_score": 0.7, "left_out": 9}}, "rejected"),
        ({"champion": {"score": 0.95, "may_have_seen": True}}, "held for a doubt"),
        ({"champion": {"score": 0.8, "may_have_seen": True}}, "promoted"),
        ({"champion": {"score": 0.8}, "datasets": further(0.5)}, "promoted"),
        ({"champion": {"score": 0.8}, "datasets": further(0.4)}, "held for a doubt"),
        ({"champion": {"score": 0.8}, "datasets": further(0.1, is_worse=True)}, "rejected"),
    ],
)
def test_each_doubt_ends_in_one_outcome(case, outcome):
    assert judged(**case) == outcome


@pytest.mark.parametrize(
    ("common", "rare", "is_beaten"), [(950, 0, False), (800, 45, True), (949, 1, False)]
)
def test_with_a_rare_class_the_baseline_is_judged_by_balanced_accuracy(common, rare, is_beaten):
    both = rows(common, rare, size=950)[:1000]
    scores = metrics.agreement(both, "ab") | {"baseline": MultiClass().baseline(both)}
    baseline = compare_with_baseline(Gate(), MultiClass(), scores, both, {})
    assert (baseline.metric, baseline.score, baseline.beaten) == (
        "balanced_accuracy",
        0.5,
        is_beaten,
    )
