import numpy as np
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier

from trainway.evaluation import baselines
from trainway.evaluation.problems import MultiClass, Regression


def test_the_baseline_of_classes_is_that_of_a_dummy_classifier():
    labels = ["a"] * 7 + ["b"] * 2 + ["c"]
    dummy = DummyClassifier().fit(labels, labels)
    found = MultiClass().baseline([{"label": label} for label in labels])
    assert (found["predicts"], found["accuracy"]) == ("the commonest class, a", 0.7)
    assert found["macro_f1"] == pytest.approx(
        metrics.f1_score(labels, dummy.predict(labels), average="macro")
    )
    assert found["loss"] == pytest.approx(metrics.log_loss(labels, dummy.predict_proba(labels)))


def test_the_baseline_of_quantities_and_of_tokens():
    found = Regression().baseline([{"label": value} for value in (1.0, 3.0)])
    assert found == {"predicts": "the mean, 2", "r2": 0, "rmse": 1, "mae": 1, "loss": 1}
    assert baselines.unigram_baseline(np.arange(80) % 8)["perplexity"] == pytest.approx(8)
