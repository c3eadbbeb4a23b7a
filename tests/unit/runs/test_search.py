from datetime import datetime

import pytest
from hypothesis import given, strategies

from tests.support.errors import raises
from tests.support.runs import edit_record
from tests.support.specs import small
from trainway.client.api import Client
from trainway.core.errors import BadInput
from trainway.pipeline.start import open_run, record_refusal
from trainway.runs.search_terms import terms_in


@pytest.fixture
def runs(home, colours):
    for name, accuracy, lr in (("a9", 0.9, 0.01), ("a10", 0.25, 0.001), ("b", None, 0.1)):
        run = open_run(
            home, "digits", None, small(colours, f"name={name}", f"train.lr={lr}", "tags.team=x")
        )
        edit_record(
            run, status="succeeded" if accuracy else "failed", metrics={"accuracy": accuracy}
        )
    return Client().runs


def names(rows):
    return [row["name"] for row in rows]


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        ({"sort": "name"}, ["a9", "a10", "b"]),
        ({"sort": "accuracy"}, ["a10", "a9", "b"]),
        ({"sort": "-ACCURACY"}, ["a9", "a10", "b"]),
        ({"sort": "-train.lr"}, ["b", "a9", "a10"]),
        ({"where": "accuracy >= 0.9"}, ["a9"]),
        ({"where": ["train.lr=1e-3", "team=X"]}, ["a10"]),
        ({"text": "A1 local accuracy < .5"}, ["a10"]),
        ({"status": "Failed"}, ["b"]),
        ({"where": "tags.other=1"}, []),
    ],
)
def test_runs_are_filtered_and_sorted_by_numbers_as_numbers(runs, asked, found):
    assert names(runs.search(**asked)) == found


@pytest.mark.parametrize(
    ("asked", "code", "named"),
    [
        ({"sort": "acuracy"}, "search.unknown_column", "Did you mean accuracy"),
        ({"where": "accuracy>high"}, "search.not_a_number", "high"),
        ({"where": "accuracy"}, "search.bad_condition", "accuracy"),
        ({"text": "01/02/2026"}, "search.ambiguous_date", "2026-02-01 or 2026-01-02"),
        ({"status": "done"}, "search.unknown_status", "done"),
    ],
)
def test_a_mistake_is_named(runs, asked, code, named):
    with raises(code, named):
        runs.search(**asked)


def test_names_tags_and_notes_are_found_and_can_be_taken_back(runs):
    (row,) = runs.search(where="name=a9")  # As a word, it may be in a random id too.
    run = runs.get(row.id).annotate("Best\nyet", {"team": None, "size": 10}, "Why")
    assert names(runs.search("why size>9")) == ["Best yet"]
    assert (run.to_dict()["name"], run.to_dict()["tags"]) == ("a9", {"size": "10"})
    assert names(runs.search(where="team!=x")) == ["Best yet"]
    assert (run.annotate("").record.title, run.record.note) == (None, "Why")
    for wrong in (
        {"note": "x" * 5001},
        {"tags": {"mlflow.user": "x"}},
        {"tags": {"": "x"}},
        {"name": "\0"},
    ):
        with pytest.raises(BadInput):
            run.annotate(**wrong)


def test_a_refused_scheduled_run_is_listed_with_its_cause_until_it_is_retried(home, colours):
    with pytest.raises(BadInput), record_refusal(home, "digits", "nightly", "retrain"):
        open_run(home, "digits", None, small("/gone"), "nightly", "retrain")
    (row,) = Client().runs.search()
    assert (row["name"], row["status"], "/gone" in row["cause"]) == ("digits", "failed", True)
    with raises("resume.spec_refused", "nightly"):
        Client().resume("nightly")
    assert open_run(home, "digits", None, small(colours), "nightly", "retrain").spec.data


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        *((text, True) for text in ("failed", "dataset=pets", "dataset=pets:3", "target=local")),
        *((text, True) for text in ("2026-03-04", "2026/3/4", "4.3.2026", "2026-03", "tags=team")),
        *(
            (text, True)
            for text in ("started=2026-03-04", "started<=2026-03-04 started>2026-03-03")
        ),
        *((f"team={value}", True) for value in ("computer vision", '"Computer Vision"')),
        *((text, True) for text in ("team = “computer vision” failed", "team=computer vision b")),
        *(
            (text, False)
            for text in ("dataset=pet", "dataset=pets:2", "team=computer", "25/3/2026")
        ),
        *(
            (text, False)
            for text in ("started>2026-03-04", "team!=computer vision", "dataset!=pets")
        ),
        ("today", False),
    ],
)
def test_a_search_is_read_as_people_type_it(runs, text, is_found):
    run = runs.get(runs.search(where="name=b")[0].id).annotate(tags={"team": "computer vision"})
    dataset = {"name": "pets", "version": 3, "digest": "d"}
    edit_record(run.run, created=datetime(2026, 3, 4, 15).timestamp(), dataset=dataset)
    assert ("b" in names(runs.search(text))) == is_found


@given(strategies.text("ab <>=!'\"“”-", max_size=30))
def test_splitting_a_search_loses_only_spaces(text):
    assert "".join(terms_in(text)).replace(" ", "") == text.replace(" ", "")
