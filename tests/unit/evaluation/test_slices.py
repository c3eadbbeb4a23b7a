"""Falls within slices, and the baseline's test: what they find, and how often they find too much."""

import numpy as np
import pytest

from trainway.evaluation.problems import MultiClass, Regression
from trainway.evaluation.slices import compare_slices


def classified(are_right):
    return [
        {"id": n, "label": "a", "prediction": "a" if r else "b"} for n, r in enumerate(are_right)
    ]


def worse(own, champion, size, groups=None):
    members = {("c", str(n)): np.arange(n, n + size) for n in range(0, len(own), size)}
    found = compare_slices(
        Regression() if isinstance(own[0]["label"], float) else MultiClass(),
        own,
        champion,
        members,
        0.95,
        groups or {},
    )
    return [one.value for one in found if one.is_worse]


def test_a_collapse_is_named_among_many_slices():
    champion = np.random.default_rng(0).random(4000) < 0.8
    own = np.random.default_rng(1).random(4000) < 0.9
    own[80:120] = False
    assert worse(classified(own), classified(champion), 40) == ["80"]


def test_equal_models_are_seldom_told_apart_in_any_of_fifty_slices():
    random = np.random.default_rng(0)
    pairs = (map(classified, random.random((2, 2500)) < 0.8) for _ in range(100))
    assert sum(bool(worse(*pair, 50)) for pair in pairs) <= 5


def test_a_fall_must_be_large_enough_and_not_one_groups_alone():
    champion = classified([True] * 2000)
    assert worse(classified(np.arange(2000) >= 80), champion, 2000) == []
    assert worse(classified(np.arange(2000) >= 120), champion, 2000) == ["0"]
    patients = {n: str(n // 60) for n in range(2000)}
    assert worse(classified(np.arange(2000) >= 120), champion, 2000, patients) == []


@pytest.mark.parametrize(("factor", "expected"), [(1.1, []), (1.5, ["0"])])
def test_an_error_is_compared_by_its_ratio(factor, expected):
    def rows(error):
        return [{"id": n, "label": 0.0, "prediction": error if n < 50 else 1.0} for n in range(100)]

    assert worse(rows(factor), rows(1.0), 50) == expected


@pytest.mark.parametrize("kind", ["classes", "rare class", "numbers"])
def test_luck_is_told_from_skill(kind):
    random = np.random.default_rng(0)

    def is_believed(skill):
        draw = {
            "classes": lambda: random.choice(["a", "b"], 150),
            "rare class": lambda: random.choice(["a", "b"], 150, p=[0.9, 0.1]),
            "numbers": lambda: random.normal(size=150),
        }[kind]
        labels = draw()
        predicted = np.where(random.random(150) < skill, labels, draw())
        pairs = enumerate(zip(labels.tolist(), predicted.tolist(), strict=True))
        rows = [{"id": n, "label": label, "prediction": own} for n, (label, own) in pairs]
        return not MultiClass().may_be_luck(rows, "accuracy", 0.95, {})

    assert sum(is_believed(0) for _ in range(30)) <= 3
    assert all(is_believed(0.6) for _ in range(10))
