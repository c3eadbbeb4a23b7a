"""Waiting out outages, with a clock that only sleeping moves."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tests.support.errors import raises
from trainway.runtime.job import JobState
from trainway.targets.base import JobStatus
from trainway.targets.cluster.batch_system import ListedJob, NoAnswer
from trainway.targets.cluster.queue import Queue
from trainway.targets.cluster.slurm import Slurm
from trainway.targets.kubernetes.cluster import ApiDown, Cluster, Refused
from trainway.targets.remote.connection import Connection, ConnectionLost
from trainway.targets.remote.site import CommandResult

DENIED = Refused("denied", "", 403, 'User "a" cannot get jobs')


@pytest.fixture
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr("time.sleep", slept.append)
    monkeypatch.setattr("time.monotonic", lambda: sum(slept))
    return slept


def queue_with(pauses, jobs, **site):
    scheduler = Slurm()
    scheduler.jobs = jobs
    return Queue(scheduler, SimpleNamespace(call=lambda *_: b"", **site), lambda: sum(pauses))


def test_a_silent_scheduler_is_asked_ever_more_rarely_for_ten_minutes(pauses):
    with raises("cluster.no_answer"):
        queue_with(pauses, Mock(side_effect=NoAnswer("down"))).unfinished("a")
    assert pauses[:7] == [1, 2, 4, 8, 16, 30, 30] and 600 < sum(pauses) <= 630


def test_a_submission_is_repeated_until_its_result_is_known(pauses):
    full, silent = CommandResult(1, "", "MaxSubmitJob"), CommandResult(1, "", "Unable to contact")
    answers = Mock(side_effect=[ConnectionLost("lost"), full, silent, CommandResult(0, "7\n", "")])
    queue = queue_with(pauses, lambda *_: [], run_once=answers)
    assert (queue.submit("a", "/a", lambda: None), pauses) == ("7", [5, 5])


def test_cancelling_is_tried_three_times(pauses):
    running, cancel = ListedJob("7", "a", JobStatus(JobState.RUNNING)), Mock()
    cancel.return_value = CommandResult(1, "", "busy")
    with raises("cluster.cancel_failed", "scancel", "busy"):
        queue_with(pauses, lambda *_: [running], run=cancel).cancel("a")
    assert cancel.call_count == 3


def test_kubernetes_is_waited_for_only_once_it_has_answered(pauses):
    cluster = Cluster("absent", None, "a")
    with raises("kubernetes.no_answer"):
        cluster.with_retries(Mock(side_effect=ApiDown("down")))
    cluster.has_answered = True
    with pytest.raises(Refused):
        cluster.with_retries(Mock(side_effect=DENIED))
    assert pauses == []
    with pytest.raises(Refused):
        cluster.with_retries(Mock(side_effect=[ApiDown("down"), *[DENIED] * 20]))
    assert pauses == [0.5, 1, 2, 4, 8, 10, 10]


def test_a_lost_connection_repeats_only_what_may_be_repeated(pauses):
    class Broken(Connection):
        start, stop, unreachable = Mock(side_effect=EOFError), Mock(return_value="closed"), Mock()

    connection = Broken("login")
    connection.has_worked = True
    with raises("target.connection_lost", "login"):
        connection.call("run", repeatable=False)
    assert pauses == []
    with raises("target.connection_lost", "login"):
        connection.call("exists", "/")
    assert pauses[:7] == [1, 2, 4, 8, 16, 30, 30] and 1800 < sum(pauses) <= 1830
