"""Reading what Slurm and PBS print. Neither is needed here."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.paths import SUPPORT
from trainway.targets.base import JobStatus
from trainway.targets.cluster import pbs, slurm
from trainway.targets.cluster.batch_system import ListedJob, NoAnswer, format_duration
from trainway.targets.cluster.queue import Queue
from trainway.targets.remote.site import CommandResult


class Answers:
    """A login node whose commands print what they are given."""

    def __init__(self, **printed):
        self.printed = printed

    def run(self, command, *words, **options):
        out = self.printed.get(command)
        return CommandResult(1, "", "disabled") if out is None else CommandResult(0, out, "")


@pytest.mark.parametrize(
    ("file", "state"),
    [
        ("queued", "pending"),
        ("held", "pending"),
        ("running", "running"),
        ("array-running", "running"),
        ("completed", "succeeded"),
        ("rerun", "succeeded"),
        ("failed", "failed"),
        ("array-finished", "failed"),
        ("walltime", "timeout"),
        ("deleted-queued", "cancelled"),
        ("deleted-running", "cancelled"),
        ("deleted-running-script", "cancelled"),
    ],
)
def test_what_a_real_pbs_printed(file, state):
    text = (SUPPORT / f"pbs-output/{file}.json").read_text()
    job, *_ = pbs.Pbs().jobs(Answers(sh="", qstat=text), ["1.pbs1"])
    assert job.status.state == state
    assert job.status.reason or state == "running"
    assert pbs.Pbs().job_id(f"Welcome 2.0!\n{job.id}\n") == job.id


def test_a_job_that_pbs_deletes_to_make_room_was_preempted():
    text = (SUPPORT / "pbs-output/deleted-running.json").read_text()
    answers = Answers(sh="", qstat=text.replace("by root@", "by Scheduler@"))
    assert pbs.Pbs().jobs(answers, ["1.pbs1"])[0].status.state == "preempted"


def test_pbs_json_with_stray_characters():
    assert pbs.parse_output(
        CommandResult(0, 'Banner\n{"Jobs": {"a": "x\\$y\t\\"\\\\"}}', ""), "Jobs"
    ) == {"a": 'x\\$y\t"\\'}


def test_pbs_answers_that_lack_jobs_or_hold_broken_variables():
    text = (SUPPORT / "pbs-output/deleted-running.json").read_text()
    text = text.replace('"resvport"', '005,\n"f": "() { echo "a"\n}"')

    class FirstOnly:
        def run(self, command, *words):
            first = words[words.index("json") + 1] if command == "qstat" else ""
            return CommandResult(0, first and text.replace("3.pbs1", first), "")

    assert [job.id for job in pbs.Pbs().jobs(FirstOnly(), ["1.a", "2.a"])] == ["1.a", "2.a"]
    moved = (pbs.status_of({"job_state": "M", "substate": n}).state for n in (94, 92))
    assert list(moved) == ["pending", "lost"]


@pytest.mark.parametrize(
    "printed", ["123\n", "123;cluster\n", "Welcome!\n42 nodes are down\n123\n"]
)
def test_sbatchs_answer(printed):
    assert slurm.Slurm().job_id(printed) == "123"


def test_slurms_states():
    queue = "123_[9-100%5]|PENDING|2027-01-01T08:00:00|Resources|a|b\n5|COMPLETING|x|None|c\n"
    jobs = slurm.Slurm().jobs(Answers(squeue=queue, sacct="7|CANCELLED by 1000|d\n"), ["5", "7"])
    assert [(job.id, job.name, job.status.state) for job in jobs] == [
        ("123_[9-100%5]", "a|b", "pending"),
        ("5", "c", "running"),
        ("7", "d", "cancelled"),
    ]
    assert jobs[0].status.reason == "Resources, estimated start 2027-01-01 08:00:00"
    assert slurm.status_of("EXPEDITING").state == "pending"
    without_accounting = Queue(slurm.Slurm(), Answers(squeue=queue))
    assert without_accounting.status("d", "7").state == "lost"
    assert slurm.Slurm().totals(Answers(), "7") == {}
    assert Queue(slurm.Slurm(), Answers()).status("d", "7").state == "unknown"


@given(st.integers(0, 10**7))
def test_slurms_times(seconds):
    days, rest = divmod(seconds, 86400)
    assert (
        slurm.seconds_of(f"{days}-{format_duration(rest)}")
        == seconds
        == pbs.seconds_of(format_duration(seconds))
    )


def test_one_question_serves_all_jobs_and_they_come_ever_more_rarely():
    class Scheduler:
        asked, now = [], 0

        def jobs(self, site, ids):
            self.asked.append(self.now)
            if 2000 < self.now < 2500:
                raise NoAnswer("down")
            return [ListedJob(id, id, JobStatus(slurm.JobState.RUNNING)) for id in ids]

    scheduler = Scheduler()
    queue, states = Queue(scheduler, None, lambda: scheduler.now), set()
    for scheduler.now in range(3600):
        states |= {queue.status(id, id).state for id in "abc"}
    assert states == {"running", "unknown"}
    assert sum(1000 <= at < 1960 for at in scheduler.asked) == 16


def test_a_job_that_slurm_holds_after_a_failed_launch_has_ended_and_is_removed():
    class Held:
        def __init__(self):
            self.cancelled = []

        def run(self, *argv):
            self.cancelled += argv[1:] if argv[0] == "scancel" else []
            return CommandResult(
                0,
                "5|PENDING|N/A|launch failed requeued held|mine\n6|PENDING|N/A|JobHeldUser|other\n",
                "",
            )

    queue = Queue(slurm.Slurm(), site := Held())
    assert (
        queue.status("mine", "5").state.is_final and not queue.status("other", "6").state.is_final
    )
    queue.remove_held("mine", "5")
    assert site.cancelled == ["5"]
