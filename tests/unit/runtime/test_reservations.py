"""Whose turn it is on a machine, and what a ticket may hold."""

import json
import os
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainway.runtime.job import Job, Topology
from trainway.runtime.reservations import jobs, reservation, tickets, turns
from trainway.runtime.reservations.allocation import enclosing_allocation
from trainway.runtime.reservations.reservation import Reservation
from trainway.runtime.reservations.tickets import Ticket, read_tickets

GPUS, MACHINE = ["0", "1", "2", "3"], (8, 1000)


def asking(name, gpus=0, least=None, **more):
    ids = GPUS if gpus else []
    return Ticket(name, name, gpus=gpus, min_gpus=least or gpus, gpu_ids=ids, **more)


def holding(name, *ids, **more):
    return Ticket(name, name, gpu_ids=list(ids), state="running", **more)


def test_a_job_takes_the_free_gpus_and_waits_only_for_its_least():
    others = [holding("a", "0", "2")]
    assert turns.offer(asking("b", 4, 1), others, MACHINE) == ["1", "3"]
    assert turns.offer(asking("b", 4, 1), others, MACHINE, in_use=["1"]) == ["3"]
    assert turns.offer(asking("b", 3), others, MACHINE) is None
    assert turns.offer(asking("b"), [holding("a", *GPUS, cores=8, megabytes=1000)], MACHINE) == []


def test_a_small_job_passes_a_large_one_only_where_that_cannot_delay_it():
    large = asking("large", 2, megabytes=900, arrived=1)
    others = [holding("a", "0", megabytes=200), large]
    assert turns.offer(asking("small", 1, arrived=2), others, MACHINE) == ["3"]
    assert turns.offer(asking("small", 2, arrived=2), others, MACHINE) is None
    assert turns.offer(asking("small", megabytes=1, arrived=2), others, MACHINE) is None
    assert turns.offer(asking("urgent", 3, arrived=2, priority=1), others, MACHINE) == GPUS[1:]


SIZES = st.tuples(st.integers(0, 4), st.integers(0, 8), st.integers(0, 1000), st.integers(1, 9))


@given(st.lists(SIZES, min_size=1, max_size=10), st.randoms())
def test_nothing_is_given_twice_and_no_job_is_delayed_by_a_later_one(sizes, random):
    def start_times(count):
        """Simulate the first `count` jobs, which arrive one at each tick and look in any order."""
        live, started, now = {}, {}, 0
        while len(started) < count:
            if now < count:
                gpus, cores, megabytes, _ = sizes[now]
                live[now] = asking(f"j{now}", gpus, cores=cores, megabytes=megabytes, arrived=now)
            live = {n: t for n, t in live.items() if started.get(n, now) + sizes[n][3] > now}
            for number in random.sample(list(live), len(live)) * 2:
                others = [one for n, one in live.items() if n != number]
                if (
                    number not in started
                    and (ids := turns.offer(live[number], others, MACHINE)) is not None
                ):
                    live[number], started[number] = (
                        replace(live[number], gpu_ids=ids, state="running"),
                        now,
                    )
                    assert not turns.collides(live[number], others, MACHINE)
            now += 1
        return started

    everyone, first = start_times(len(sizes)), random.randint(1, len(sizes))
    assert start_times(first).items() <= everyone.items()


def test_the_reason_names_who_holds_what_and_nothing_that_is_beside_the_point():
    others = [holding("a", "0", "1", cores=2), holding("cpu", cores=1), asking("b", 2, arrived=1)]
    reason = turns.reason_to_wait(
        asking("c", 1, arrived=2), others, {"0": "process 7", "3": "process 9"}
    )
    user = others[0].user
    assert reason.startswith(
        f"it needs 1 GPU. {user}'s a holds GPUs 0, 1 and 2 cores. {user}'s b is before it, for 2 GPUs. "
        "Other programs use GPU 3 (process 9);"
    )


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=4
)


@given(st.sampled_from(list(asdict(holding("a")))), JSON)
def test_whatever_another_account_writes_is_ignored_or_harmless(key, value):
    line = json.dumps(asdict(holding("a", "0")) | {key: value}).encode()
    if ticket := tickets.parse_ticket(line, 7, "file"):
        assert (ticket.uid, ticket.file) == (7, "file")
        reason = turns.reason_to_wait(asking("b", 4, cores=1), [ticket], {})
        assert reason.isprintable() and reason.isascii()
        assert sorted([ticket.place, asking("b").place])


def test_two_claims_of_one_gpu_never_both_stand(monkeypatch):
    with (
        closing(Reservation(asking("a", 4), True)) as a,
        closing(Reservation(asking("b", 4), True)) as b,
    ):
        monkeypatch.setattr(b, "offer", lambda: GPUS)  # It looked before the other had arrived.
        assert a.claim() and not b.claim()
        assert [(one.name, one.state) for one in read_tickets()] == [
            ("a", "running"),
            ("b", "waiting"),
        ]
    assert os.listdir(os.environ[tickets.FOLDER_VARIABLE]) == []


def test_a_runs_next_job_takes_its_place_before_those_that_wait():
    training, other = Reservation(asking("mine", 4), True), Reservation(asking("other", 1), True)
    assert training.claim()
    training.close(hand_over=True)
    with closing(other), closing(Reservation(asking("mine", 4, 1), True)) as evaluation:
        assert not other.claim()
        assert evaluation.claim() and evaluation.ticket.gpu_ids == GPUS
        evaluation.close()
        assert other.claim()


@pytest.mark.parametrize("state", ["kept", "waiting"])
def test_a_place_lapses_if_no_next_job_comes_or_its_job_is_suspended(state):
    first, second = Reservation(asking("a", 4), True), Reservation(asking("b", 1), True)
    (path,) = (Path(os.environ[tickets.FOLDER_VARIABLE], one.file) for one in read_tickets()[:1])
    with closing(first), closing(second):
        if state == "kept":
            assert first.claim()
            first.close(hand_over=True)
        assert not second.claim()
        os.utime(path, (time.time() - 61,) * 2)
        assert second.claim()
        assert path.exists() == (state == "waiting")


def test_a_job_that_other_programs_block_lets_later_ones_pass_after_a_while(monkeypatch):
    monkeypatch.setattr(reservation.gpus, "gpus_in_use", lambda callers: {"3": "process 9"})
    with (
        closing(Reservation(asking("large", 4))) as large,
        closing(Reservation(asking("b", 1))) as small,
    ):
        assert not large.claim() and not small.claim()
        monkeypatch.setattr(reservation, "BLOCKED_SECONDS", 0)
        assert not large.claim() and small.claim()


def test_later_jobs_pass_one_that_is_blocked_on_another_of_its_hosts():
    with (
        closing(Reservation(asking("wide", 4), True)) as wide,
        closing(Reservation(asking("b", 1), True)) as small,
    ):
        assert wide.offer() and not small.claim()
        assert wide.offer(is_blocked_elsewhere=True) and small.claim() and not wide.is_blocked


def test_without_a_folder_for_tickets_a_job_runs_and_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv(tickets.FOLDER_VARIABLE, str(tmp_path / "absent"))
    with closing(Reservation(asking("a", 1), True)) as alone:
        assert alone.claim() and "absent" in alone.problem


def test_an_allocation_has_its_own_queue_and_size(monkeypatch):
    with closing(Reservation(asking("outside", cores=1000))) as outside:
        assert outside.claim()
        for name, value in {
            "SLURM_JOB_ID": "7",
            "SLURM_CPUS_ON_NODE": "1",
            "SLURM_MEM_PER_NODE": "64",
        }.items():
            monkeypatch.setenv(name, value)
        with (
            closing(Reservation(asking("a", cores=1))) as a,
            closing(Reservation(asking("b", cores=1))) as b,
        ):
            assert a.capacity == (1, 64)
            assert a.claim() and not b.claim()
    assert enclosing_allocation({}) is None


@pytest.mark.parametrize("starts_ranks", [False, True])
def test_a_job_is_fitted_to_fewer_gpus(starts_ranks, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    options = {"reservation": {"takes_fewer_gpus": True}}
    options |= {"gpus": 4, "starts_ranks": 4} if starts_ranks else {}
    shape = Topology(1, 1, 12, "cuda") if starts_ranks else Topology(1, 4, 3, "cuda")
    fitted = jobs.move_in(Job("run", "train", "", "", "", [], shape, options=options), ["1", "3"])
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "1,3"
    assert fitted.topology == (
        Topology(1, 1, 6, "cuda") if starts_ranks else Topology(1, 2, 3, "cuda")
    )
    assert (jobs.gpus_per_node(fitted), fitted.options.get("starts_ranks", 2)) == (2, 2)
