import json
import math

import pytest

from trainway.runs.job_files import JobFiles
from trainway.runs.liveness import SilenceTimer, seconds_for_late_files
from trainway.runtime.job import JobState
from trainway.targets.base import JobStatus
from trainway.targets.cluster import slurm
from trainway.targets.local import LocalStorage

RUNNING, PENDING = JobStatus(JobState.RUNNING), JobStatus(JobState.PENDING)


class Watched:
    """A job's folder, and a driver that polls it each second."""

    def __init__(self, folder, elastic=False):
        self.folder, self.now, storage = folder, 0, LocalStorage(folder)
        storage.late_seconds = 65
        self.files = JobFiles(storage, str(folder))
        self.timer = SilenceTimer(120, 1, elastic, lambda: self.now)

    def write(self, name, content):
        (path := self.folder / "attempts" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    def start(self, attempt=1, heartbeat=True, **more):
        self.write(
            f"{attempt:04}/start.json", {"job_id": "7", "step": 0, "time": 0, "nodes": 1} | more
        )
        if heartbeat:
            self.write(f"{attempt:04}/alive.txt", ".")

    def end(self, state, **more):
        self.write(
            "0001/exit.json", {"state": state, "error": None, "restarts": False, "time": 1} | more
        )

    def seconds_until_given_up(self, status=RUNNING, most=1000):
        self.files.poll()
        for second in range(most):
            self.now += 1
            if self.timer.has_run_out(self.files, status):
                return second
        return math.inf


@pytest.fixture
def job(tmp_path):
    return Watched(tmp_path)


def test_a_silent_runner_is_given_up_and_a_beating_one_never(job):
    job.start()
    for size in (2, 3, 1):
        assert job.seconds_until_given_up(most=100) == math.inf
        job.write("0001/alive.txt", "." * size)
    assert job.seconds_until_given_up() == 121


def test_the_time_for_which_the_driver_slept_does_not_count(job):
    job.start()
    job.seconds_until_given_up(most=1)
    job.now += 5000
    assert job.seconds_until_given_up() > 100


@pytest.mark.parametrize("state", ["SUSPENDED", "COMPLETING", "STOPPED"])
def test_a_job_that_slurm_holds_still_is_not_silent(job, state):
    job.start()
    assert job.seconds_until_given_up(slurm.status_of(state)) == math.inf


def test_nor_is_one_of_an_earlier_release_or_one_in_its_sites_setup(job):
    assert job.seconds_until_given_up() == math.inf
    job.start(heartbeat=False)
    assert job.seconds_until_given_up() == math.inf
    job.start()
    assert job.seconds_until_given_up(PENDING) == job.seconds_until_given_up() == math.inf


def test_an_elastic_job_that_never_begins_is_given_up_later(tmp_path):
    assert Watched(tmp_path, elastic=True).seconds_until_given_up() == 361


def test_a_job_that_has_succeeded_is_not_waited_for_in_the_queue(job):
    job.start()
    job.end("succeeded")
    assert job.seconds_until_given_up(PENDING) == 11


def test_a_jobs_last_files_are_waited_for_until_they_are_whole(job):
    def patience(state):
        events.extend(event["step"] for event in job.files.poll())
        return seconds_for_late_files(job.files, 1, state)

    events, lines = [], [json.dumps({"kind": "saving", "step": n}) + "\n" for n in (1, 2)]
    assert [patience(JobState.SUCCEEDED), patience(JobState.FAILED)] == [65, 5]
    job.start()
    job.write("0001/events-0001.jsonl", "\0" * len(lines[0]) + lines[1])
    job.write("0001/exit.json", '{"state": "succ')
    assert [patience(JobState.FAILED), patience(JobState.TIMEOUT)] == [65, 0]
    job.write("0001/events-0001.jsonl", lines[0])
    job.end("succeeded", sizes={"events-0001.jsonl": len("".join(lines))})
    assert patience(JobState.SUCCEEDED) == 65
    job.write("0001/events-0001.jsonl", "".join(lines))
    assert (patience(JobState.SUCCEEDED), events) == (0, [1, 2])


def test_what_a_superseded_attempt_reports_is_left_out(job):
    job.start()
    job.start(2, step=8, time=100)
    written = [(8, 101), (9, 99), (10, 101)]
    lines = (json.dumps({"kind": "saving", "step": step, "time": at}) for step, at in written)
    job.write("0001/events-0001.jsonl", "\n".join(lines) + "\n")
    assert [event["step"] for event in job.files.poll()] == [8, 9]


def test_ranks_that_still_report_do_not_speak_for_their_runner(job):
    job.start()
    lines = [json.dumps({"kind": "saving", "step": n, "time": n}) + "\n" for n in (1, 2)]
    job.write("0001/events-0001.jsonl", lines[0])
    job.seconds_until_given_up(most=100)
    job.write("0001/events-0001.jsonl", "".join(lines))
    assert job.seconds_until_given_up() == 21
