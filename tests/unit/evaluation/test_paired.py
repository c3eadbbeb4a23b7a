import numpy as np
import pytest
from scipy.stats import binomtest

from benchmarks.promotion import share_promoted
from tests.support.scores import rows
from trainway.evaluation import metrics, paired
from trainway.evaluation.metric_names import lower_is_better
from trainway.evaluation.problems import problem_of


@pytest.mark.parametrize("metric", [*metrics.CLASSIFICATION, "roc_auc", "r2", "rmse", "mae"])
def test_the_gain_is_that_of_the_reported_metric(metric):
    both, classes = [rows(90, 70), rows(60, 80)], ["a", "b"]
    if metric in ("r2", "rmse", "mae"):
        noise, classes = np.random.default_rng(0).normal(size=(2, 30)), []
        both = [
            [{"id": n, "label": n / 1, "prediction": n + e} for n, e in enumerate(one)]
            for one in noise
        ]
    problem = problem_of(dict.fromkeys(classes, 1), False, None)
    new, old = (problem.scores(one)[metric] for one in both)
    test = paired.compare(problem, *both, metric, lower_is_better(metric), 0.95)
    assert test["gain"] == pytest.approx(metrics.lead(metric, new, old))
    assert test["low"] <= test["gain"] <= test["high"]
    if metric == "accuracy":
        assert test["p"] == pytest.approx(binomtest(30, 40, alternative="greater").pvalue)


def test_an_equal_challenger_is_seldom_promoted_and_a_better_one_mostly():
    assert share_promoted("accuracy", 200, 500) <= 0.05
    assert share_promoted("accuracy", 1000, 20, edge=0.25) > 0.9


@pytest.mark.parametrize(("count", "wins", "losses"), [(42, 0.238, 0.024), (1000, 0.04, 0.005)])
def test_the_bounds_on_a_gain_in_accuracy_hold_about_as_often_as_they_say(count, wins, losses):
    chances = [wins, losses, 1 - wins - losses]
    drawn = np.random.default_rng(0).choice([1, -1, 0], (2000, count), p=chances)
    tests = [paired._mcnemar(differences, 0.95) for differences in drawn]
    assert np.mean([test["low"] > wins - losses for test in tests]) < 0.07
    assert np.mean([test["high"] < wins - losses for test in tests]) < 0.09
