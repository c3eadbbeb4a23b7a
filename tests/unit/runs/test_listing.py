import pytest

from tests.support.errors import raises
from tests.support.runs import edit_record
from tests.support.specs import small
from trainway.pipeline.start import open_run
from trainway.runs.listing import briefs, find_run
from trainway.runs.run import Run


def test_the_index_follows_the_records(home, colours, monkeypatch):
    first, second = (
        open_run(home, "digits", None, small(colours, f"name={name}")) for name in ("one", "two")
    )
    edit_record(first, status="failed")
    assert [run["status"] for run in briefs(home)] == ["pending", "failed"]
    edit_record(first, status="succeeded")
    edit_record(second, status="cancelled")
    assert [run["status"] for run in briefs(home)] == ["cancelled", "succeeded"]
    monkeypatch.setattr(Run, "read", None)
    assert len(briefs(home)) == 2


@pytest.mark.parametrize("name", ["", " ", None])
def test_an_empty_name_matches_no_run(home, name):
    with raises("run.empty_id", repr(name)):
        find_run(home, name)
