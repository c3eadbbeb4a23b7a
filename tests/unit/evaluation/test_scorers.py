"""The weighted metrics agree with scikit-learn's."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics as reference

from trainway.evaluation.metrics import classification_scorer as scorer
from trainway.evaluation.metrics import regression_scorer
from trainway.evaluation.problems import Regression
from trainway.recipes.language.next_token import NextToken

SAMPLES = 200


@pytest.fixture(params=["ones", "resampled"])
def weights(request):
    if request.param == "ones":
        return np.ones(SAMPLES)
    return np.bincount(np.random.default_rng(1).integers(0, SAMPLES, SAMPLES), minlength=SAMPLES)


def rows_of(**columns):
    return [
        dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)
    ]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("accuracy", reference.accuracy_score),
        ("macro_f1", partial(reference.f1_score, average="macro")),
    ],
)
def test_classification(metric, expected, weights):
    random = np.random.default_rng(0)
    labels, predictions = random.choice(list("abc"), SAMPLES), random.choice(list("abd"), SAMPLES)
    score = scorer(rows_of(label=labels, prediction=predictions), metric)
    assert score(weights) == pytest.approx(expected(labels, predictions, sample_weight=weights))


def test_roc_auc_with_ties(weights):
    random = np.random.default_rng(0)
    positive = random.integers(0, 9, SAMPLES) / 8
    labels = np.where(random.random(SAMPLES) < positive, "yes", "no")
    predictions = np.where(positive > 0.5, "yes", "no")
    rows = rows_of(
        label=labels, prediction=predictions, probability=np.maximum(positive, 1 - positive)
    )
    expected = reference.roc_auc_score(labels, positive, sample_weight=weights)
    assert scorer(rows, "roc_auc")(weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("r2", reference.r2_score),
        ("rmse", reference.root_mean_squared_error),
        ("mae", reference.mean_absolute_error),
    ],
)
def test_regression(metric, expected, weights):
    labels, noise = np.random.default_rng(0).normal(size=(2, SAMPLES))
    labels += 1e6
    score = regression_scorer(rows_of(label=labels, prediction=labels + noise / 2), metric)
    assert score(weights) == pytest.approx(
        expected(labels, labels + noise / 2, sample_weight=weights)
    )


@pytest.mark.parametrize("predictions", [[2.0, 2.0], [2.0, 3.0]])
def test_r2_of_constant_labels(predictions):
    rows = rows_of(label=[2.0, 2.0], prediction=predictions)
    assert Regression().scores(rows)["r2"] == reference.r2_score([2.0, 2.0], predictions)


def test_tokens_count_and_not_documents():
    rows = rows_of(tokens=[1, 3], summed_loss=[2.0, 2.0], right=[1, 0])
    assert NextToken().scores(rows) == {
        "loss": 1,
        "accuracy": 0.25,
        "perplexity": pytest.approx(np.e),
    }
    with pytest.raises(KeyError):
        NextToken().scorer(rows, "macro_f1")
