"""The tests for drift, by simulation."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from training.script.scoring import observe
from trainway.evaluation import figures
from trainway.evaluation.drift import compare
from trainway.evaluation.drift_reference import project_embedding, summarise
from trainway.recipes.tabular.inputs import date_text


def table(random, size, **changed):
    columns = {
        "normal": random.normal(size=size),
        "skewed": random.lognormal(0, 2, size),
        "mostly zero": (random.random(size) < 0.08) * random.lognormal(8, 1, size),
        "count": random.poisson(2, size).astype(float),
        "gaps": np.where(random.random(size) < 0.2, None, random.random(size)),
        "country": np.minimum(random.zipf(1.3, size), 5000).astype(str),
        "prediction": random.choice(["yes", "no"], size, p=[0.01, 0.99]),
    }
    columns |= {name: change(columns[name]) for name, change in changed.items()}
    rows = (
        dict(zip(columns, row, strict=True))
        for row in zip(*(c.tolist() for c in columns.values()), strict=True)
    )
    return [{"prediction": row.pop("prediction"), "measures": row} for row in rows]


def moved(old, new, **options):
    stored = json.loads(json.dumps(summarise(old)))
    return [shift.name for shift in compare(stored, new, **options) if shift.drifted]


@pytest.mark.parametrize(
    ("old", "new", "trials"), [(100, 100, 100), (1000, 100, 60), (100, 2000, 40)]
)
def test_false_alarms_are_rare_even_if_any_shift_counts(old, new, trials):
    random = np.random.default_rng(0)
    alarms = [
        bool(moved(table(random, old), table(random, new), min_shift=0)) for _ in range(trials)
    ]
    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("normal", lambda values: values * 3),
        ("mostly zero", lambda values: values / 100),
        ("count", lambda values: values + 1),
        ("gaps", lambda values: np.where(values == None, 0.5, None)),  # noqa: E711
        ("normal", lambda values: np.where(values > -5, None, values)),
        ("country", lambda values: np.char.add(values, "!")),
        ("prediction", lambda values: np.where(np.arange(len(values)) % 10, values, "yes")),
    ],
)
def test_only_the_column_that_has_moved_is_named(name, change):
    random = np.random.default_rng(1)
    found = moved(table(random, 2000), table(random, 500, **{name: change}))
    assert found == [name.replace("prediction", "predicted class")]


def test_a_sure_but_small_shift_is_no_drift():
    random = np.random.default_rng(2)
    old, new = table(random, 10_000), table(random, 10_000, normal=lambda values: values + 0.12)
    assert (moved(old, new), moved(old, new, min_shift=0)) == ([], ["normal"])


def test_the_shift_of_numbers_is_scipys_statistic():
    old, new = np.random.default_rng(3).normal([[0], [0.5]], size=(2, 150))
    observed = ([{"measures": {"x": value}} for value in own] for own in (old, new))
    (shift,) = compare(summarise(next(observed)), next(observed))
    expected = stats.ks_2samp(old, new, method="asymp")
    assert (shift.shift, shift.p_value) == pytest.approx((expected.statistic, expected.pvalue))


def test_embeddings_and_several_labels(tmp_path):
    random = np.random.default_rng(4)

    def sample(shift=0.0, share=0.3):
        return [
            {
                "measures": {},
                "embedding": project_embedding(row),
                "prediction": ["$a$"] * (random.random() < share),
            }
            for row in random.normal(shift, size=(150, 300))
        ]

    assert moved(sample(), sample()) == []
    assert moved(sample(), sample(shift=0.3)) == ["embedding"]
    assert moved(sample(), sample(share=0.7)) == ["predicted labels"]
    figures.draw_drift(compare(summarise(sample()), sample()), tmp_path / "drift.png")
    assert (tmp_path / "drift.png").stat().st_size > 5000


def test_constant_and_empty_columns_have_no_shift(tmp_path):
    same = [{"measures": {"one": 1.0, "none": None, "word": "a"}, "embedding": [0, 1]}] * 30
    shifts = compare(summarise(same), same)
    assert [(shift.shift, shift.drifted) for shift in shifts] == [(0, False)] * 4
    figures.draw_drift(shifts, tmp_path / "drift.png")


def test_amounts_and_dates_are_written_out_in_the_text_and_the_figure(tmp_path, monkeypatch):
    old, new = (
        [
            {"measures": {"price": n * 1e4 + shift, "day": 100.0 + n + shift, "due": shift}}
            for n in range(101)
        ]
        for shift in (0, 500)
    )
    shifts = compare(summarise(old), new, formats={"day": date_text, "due": date_text})
    changes = {shift.name: shift.change for shift in shifts}
    assert "was 500,000 (100,000 to 900,000)" in changes["price"]
    assert "not 1970-01-01: was 0.0%, is 100.0%" in changes["due"]
    drawn = []
    monkeypatch.setattr(figures, "_save", lambda figure, _: drawn.extend(figure.axes))
    figures.draw_drift([shift for shift in shifts if shift.name == "day"], tmp_path / "drift.png")
    assert {label.get_text()[:3] for label in drawn[0].get_xticklabels()} == {"197"}


def test_the_ids_of_a_scripts_rows_are_not_compared():
    model = SimpleNamespace(inputs="table", answers=lambda *_: [{"label": "a"}])
    (found,) = observe(model, [{"values": {"ID": 7.0, "x": 1.0}}])
    assert found["measures"] == {"x": 1.0}


def test_a_reference_keeps_no_rare_value_and_still_finds_a_new_common_one():
    def observed(names):
        return [{"prediction": "no", "measures": {"name": name}} for name in names]

    people = ["unknown"] * 200 + [f"person {n // 3}" for n in range(600)]
    assert "person" not in json.dumps(summarise(observed(people)))
    assert moved(observed(people), observed(people)) == []
    assert moved(observed(people), observed(people[:500] + ["new"] * 300)) == ["name"]
