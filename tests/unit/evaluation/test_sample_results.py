import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_score, recall_score

from trainway.core.tables import flat_cells, from_csv, to_csv
from trainway.evaluation.problems import MultiClass, MultiLabel, Problem, Regression
from trainway.evaluation.sample_results import SampleResults
from trainway.recipes.language.next_token import NextToken


def read_back(rows, problem, folder):
    (file := folder / "predictions.csv").write_text(
        to_csv([flat_cells(row) for row in rows]), newline=""
    )
    return SampleResults.of_table(from_csv(file), problem)


@given(st.integers(0, 99), st.floats(0.01, 0.99))
def test_a_threshold_gives_the_precision_and_recall_of_scikit_learn(tmp_path, seed, threshold):
    random = np.random.default_rng(seed)
    chances, truth = random.random(40).tolist(), random.random(40) < 0.5
    rows = [
        {
            "id": n,
            "label": "=1" if is_one else "007",
            "prediction": "=1" if p > 0.5 else "007",
            "probability": max(p, 1 - p),
        }
        for n, (p, is_one) in enumerate(zip(chances, truth, strict=True))
    ]
    results = read_back(rows, MultiClass(["007", "=1"]), tmp_path)
    at, chosen = results.at_threshold("=1", threshold), np.array(chances) >= threshold
    assert (at.precision or 0) == precision_score(truth, chosen, zero_division=0)
    assert at.recall == recall_score(truth, chosen)
    assert results.confusion[1].sum(1).tolist() == [(~truth).sum(), truth.sum()]


def test_each_kind_of_row_is_read_back_and_the_worst_comes_first(tmp_path):
    tagged = {"labels": ["a", "b.c"], "predicted": [], "probabilities": {"a": 0.2, "b.c": 0.4}}
    cases = {
        "labels": ([tagged | {"loss": loss} for loss in (0.1, 2.0)], MultiLabel(["a", "b.c"])),
        "numbers": ([{"label": 1.0, "prediction": value} for value in (1.5, -3.0)], Regression()),
        "tokens": ([{"tokens": count, "summed_loss": 8.0} for count in (8, 2)], NextToken()),
        "other": ([{"loss": loss, "scores": {"iou": [1, 2]}} for loss in (0.1, 2.0)], Problem()),
    }
    for kind, (rows, problem) in cases.items():
        found = read_back([row | {"id": n} for n, row in enumerate(rows)], problem, tmp_path)
        assert (found.kind, found.rows[0]["id"]) == (kind, "1")
