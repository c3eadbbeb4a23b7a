"""When a schedule fires."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from tests.support.processes import cli, servers_up
from trainway.client.schedules import _cause_of, _is_alive, _next_time, _parse_timing
from trainway.core.errors import BadInput


@pytest.mark.parametrize("line", ["0 3 * * *", "0 0 29 2 *", "@daily", "*/5 * * * MON-FRI"])
def test_a_cron_line_is_kept(line):
    assert _parse_timing(line, None, "UTC").cron == line


@pytest.mark.parametrize(
    ("cron", "every", "zone", "words"),
    [
        ("0 0 30 2 *", None, "UTC", "never comes"),
        ("0 0 31 4,6 *", None, "UTC", "never comes"),
        ("0 3 * *", None, "UTC", "not a cron line"),
        ("0 25 * * *", None, "UTC", "not a cron line"),
        ("0 3 * * *", "1d", "UTC", "either"),
        (None, "3s", "UTC", "least interval"),
        (None, "often", "UTC", "not an interval"),
        (None, "1d", "Europe/Berln", "Europe/Berlin"),
    ],
)
def test_one_that_cannot_work_is_refused(cron, every, zone, words):
    with pytest.raises(BadInput, match=words):
        _parse_timing(cron, every, zone)


def test_a_refused_run_has_its_cause():
    from prefect.states import Completed, Failed

    failed = Failed(message="Flow run encountered an exception: Mistakes: a.yaml has 1 mistake")
    assert [_cause_of(failed), _cause_of(Completed(message="same"))] == [
        "a.yaml has 1 mistake",
        None,
    ]


def test_a_run_that_is_years_away_has_its_time():
    due = _next_time(_parse_timing("0 3 29 2 *", None, "Asia/Tokyo"))
    assert f"{datetime.fromtimestamp(due, ZoneInfo('Asia/Tokyo')):%m-%d %H}" == "02-29 03"


@pytest.mark.release
def test_the_example_stays_removed(home):
    with servers_up(home.root):
        cli("schedule", "remove", "retrain-nightly", home=home.root)
    with servers_up(home.root):
        assert cli("schedule", "list", home=home.root) == []


def test_a_flow_run_that_never_began_does_not_hold_its_schedule_for_ever(home):
    def pending_for(seconds):
        state = SimpleNamespace(timestamp=datetime.now(UTC) - timedelta(seconds=seconds))
        return SimpleNamespace(name="calm-otter", state=state)

    assert [_is_alive(home, pending_for(seconds)) for seconds in (5, 3600)] == [True, False]
