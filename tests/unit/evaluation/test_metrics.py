import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import (
    accuracy_score,
    f1_score,
    precision_recall_fscore_support,
    r2_score,
    roc_auc_score,
)

from trainway.evaluation import metrics
from trainway.evaluation.problems import Binary

CLASSES = list("abcd")


def row(label, prediction, probability=0.5):
    top5 = label != "d"
    return {
        "label": label,
        "prediction": prediction,
        "probability": probability,
        "loss": 1,
        "in_top5": top5,
    }


@given(st.lists(st.tuples(st.sampled_from(CLASSES), st.sampled_from(CLASSES)), min_size=1))
def test_scores_match_scikit_learn(pairs):
    scores = metrics.classification([row(*pair) for pair in pairs], CLASSES)
    true, said = zip(*pairs, strict=True)
    assert scores["accuracy"] == pytest.approx(accuracy_score(true, said))
    assert scores["macro_f1"] == pytest.approx(f1_score(true, said, average="macro"))
    assert scores["top5_accuracy"] == pytest.approx(1 - true.count("d") / len(true))
    expected = precision_recall_fscore_support(true, said, labels=CLASSES, zero_division=0)
    for name, values in zip(("precision", "recall", "f1", "samples"), expected, strict=True):
        assert [scores["per_class"][label][name] for label in CLASSES] == pytest.approx(
            list(values)
        )


def test_calibration_error_by_hand():
    rows = [row("a", "a", 0.9), row("a", "b", 0.9), row("a", "a", 1.0), row("a", "a", 0.5)]
    expected = (2 * abs(0.5 - 0.9) + 0 + abs(1 - 0.5)) / 4
    assert metrics.classification(rows, CLASSES)["calibration_error"] == pytest.approx(expected)


def test_the_lead_follows_the_direction():
    assert metrics.lead("regret", 1, 3, "lower") == 2
    assert metrics.lead("val/loss", 1, 3) == metrics.lead("accuracy", 3, 1) == 2


def test_scores_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    truth, chances = random.integers(0, 2, 200), random.random(200).round(1)
    rows = [
        {
            "label": str(t),
            "prediction": str(int(p > 0.5)),
            "probability": max(p, 1 - p),
            "loss": 0,
            "in_top5": 1,
        }
        for t, p in zip(truth, chances, strict=True)
    ]
    assert Binary(["0", "1"], "1").scores(rows)["roc_auc"] == pytest.approx(
        roc_auc_score(truth, chances)
    )
    rows = [{"label": t, "prediction": p} for t, p in zip(truth, chances, strict=True)]
    assert metrics.regression(rows)["r2"] == pytest.approx(r2_score(truth, chances))
