"""Binary and multi-label scores against scikit-learn's, and thresholds against a search."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from training.classification.results import classification_row
from trainway.evaluation import metrics, paired, ranking
from trainway.evaluation.problems import MultiLabel, problem_of
from trainway.models.inference.decisions import Decider

CLASSES = ["a", "b", "c", "d"]
seeds = st.integers(0, 1000)


def tagged(seed, skill=1):
    """With tied probabilities, samples without a label, and a label that no sample has."""
    random = np.random.default_rng(seed)
    truth = np.random.default_rng(0).random((60, 4)) < [0.5, 0.3, 0.1, 0]
    probabilities = (
        1 / (1 + np.exp(random.normal(size=truth.shape) + skill * (1 - 2 * truth)))
    ).round(1)
    probabilities = probabilities.clip(0.01, 0.99) + 0.001
    decider = Decider({"classes": CLASSES, "task": "multi-label"})
    labels = [[name for name, has in zip(CLASSES, row, strict=True) if has] for row in truth]
    rows = [
        classification_row(str(n), labels[n], np.log(p), decider)
        for n, p in enumerate(probabilities)
    ]
    return truth, probabilities, rows


@pytest.mark.filterwarnings("ignore:No positive class found")
@given(seeds)
def test_multi_label_scores_are_scikit_learns(seed):
    truth, probabilities, rows = tagged(seed)
    scores, chosen = (
        problem_of(dict.fromkeys(CLASSES, 1), True, None).scores(rows),
        probabilities >= 0.5,
    )
    by_label = reference.precision_recall_fscore_support(truth, chosen, zero_division=0)
    by_label += (reference.average_precision_score(truth, probabilities, average=None),)
    for key, expected in zip(
        ("precision", "recall", "f1", "samples", "average_precision"), by_label, strict=True
    ):
        assert [scores["per_class"][name][key] for name in CLASSES] == pytest.approx(expected)
    assert {key: value for key, value in scores.items() if key != "per_class"} == pytest.approx(
        {
            "mean_average_precision": reference.average_precision_score(truth, probabilities),
            "micro_f1": reference.f1_score(truth, chosen, average="micro", zero_division=0),
            "macro_f1": reference.f1_score(truth, chosen, average="macro", zero_division=0),
            "loss": reference.log_loss(truth.ravel(), probabilities.ravel()),
        }
    )


@pytest.mark.parametrize("metric", ["mean_average_precision", "micro_f1", "macro_f1"])
def test_a_multi_label_gain_is_tested_on_the_same_samples(metric):
    weak, strong = tagged(1, skill=0)[2], tagged(2, skill=3)[2]
    assert paired.compare(MultiLabel(), strong, weak, metric, False, 0.95)["shown"]
    assert not paired.compare(MultiLabel(), weak, weak, metric, False, 0.95)["shown"]


@given(seeds, st.sampled_from([0.2, 0.5, 0.8]))
def test_binary_scores_are_scikit_learns_at_any_threshold(seed, threshold):
    truth, probabilities, _ = tagged(seed)
    actual, own = truth[:, 1], probabilities[:, 1]
    decider = Decider({"classes": ["fraud", "ok"], "thresholds": {"fraud": threshold}})
    rows = [
        classification_row("", "fraud" if y else "ok", np.log([p, 1 - p]), decider)
        for y, p in zip(actual, own, strict=True)
    ]
    for row in rows:  # Equal probabilities must stay equal on either side of the threshold.
        row["probability"] = round(row["probability"], 6)
    scores = problem_of({"fraud": 1, "ok": 9}, False, None).scores(rows)
    assert [scores[name] for name in metrics.BINARY] == pytest.approx(
        [
            reference.roc_auc_score(actual, own),
            reference.average_precision_score(actual, own),
            *reference.precision_recall_fscore_support(
                actual, own >= threshold, average="binary", zero_division=0
            )[:3],
        ]
    )


@given(seeds, st.sampled_from([(None, None), (0.7, None), (None, 0.8)]))
def test_no_other_threshold_meets_the_goal_better(seed, goal):
    truth, probabilities, _ = tagged(seed)
    actual, own = truth[:, 0], probabilities[:, 0]

    def merit(threshold):
        chosen = own >= threshold
        precision, recall = (
            (chosen & actual).sum() / chosen.sum(),
            (chosen & actual).sum() / actual.sum(),
        )
        if goal[0]:
            return recall * (precision >= goal[0])
        return (
            precision * (recall >= goal[1])
            if goal[1]
            else 2 * (chosen & actual).sum() / (chosen.sum() + actual.sum())
        )

    threshold, is_reached = ranking.choose_threshold(own, actual, *goal)
    assert merit(threshold) == pytest.approx(max(map(merit, own)))
    assert is_reached == (merit(threshold) > 0)


@pytest.mark.parametrize(
    ("sizes", "given", "expected"),
    [
        ({"0": 1, "1": 9}, None, "1"),
        ({"bad": 1, "good": 9}, None, "bad"),
        ({"no": 1, "Yes": 1}, "NO", "no"),
    ],
)
def test_the_positive_class(sizes, given, expected):
    assert ranking.positive_class(sizes, given) == expected
