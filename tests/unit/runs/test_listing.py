import pytest

from tests.support.errors import raises
from tests.support.runs import edit_record
from tests.support.specs import small
from trainway.pipeline.start import open_run
from trainway.runs.run import Run
from trainway.runs.run_index import find_run, index_entries


def test_the_index_follows_the_records(home, colours, monkeypatch):
    first, second = (
        open_run(home, "digits", None, small(colours, f"name={name}")) for name in ("one", "two")
    )
    edit_record(first, status="failed")
    assert [run["status"] for run in index_entries(home)] == ["pending", "failed"]
    edit_record(first, status="succeeded")
    edit_record(second, status="cancelled")
    assert [run["status"] for run in index_entries(home)] == ["cancelled", "succeeded"]
    monkeypatch.setattr(Run, "read", None)
    assert len(index_entries(home)) == 2


@pytest.mark.parametrize("name", ["", " ", None])
def test_an_empty_name_matches_no_run(home, name):
    with raises("run.empty_id", repr(name)):
        find_run(home, name)
