import time

from tests.support.runs import edit_record
from trainway.client.api import Client
from trainway.pipeline.start import open_run
from trainway.runs import driver


def test_only_runs_that_nobody_has_dealt_with_are_stuck(home):
    def add(name, days_ago=0, **fields):
        run = open_run(home, "digits", None, [f"name={name}"])
        edit_record(run, created=time.time() - days_ago * 86400, owner=None, **fields)
        return run

    failed = {"status": "failed", "error": {"cause": "No disk."}}
    add("old", 8, **failed)
    for name, later in (("mended", "succeeded"), ("nightly", "skipped")):
        add(name, 2, **failed)
        add(name, 1, status=later)
    add("orphan", 30, status="running")
    doing = {"done": 0, "total": None}
    queued = add("queued", status="running", activity={"label": "Queued: Priority"} | doing)
    busy = add("busy", status="running", activity={"label": "Training"} | doing)
    with driver.acquire_driver_lock(queued), driver.acquire_driver_lock(busy):
        stuck = Client().attention.stuck_runs()
    assert [(one.name, one.state) for one in stuck] == [
        ("queued", "waiting"),
        ("nightly", "failed"),
        ("orphan", "interrupted"),
    ]
    assert [one.cause for one in stuck[:2]] == ["Queued: Priority", "No disk."]


def test_a_targets_jobs_outlast_runs_that_had_none(home):
    trained, *skipped = (open_run(home, "digits") for _ in range(5))
    edit_record(trained, status="succeeded", jobs={"train": {"folder": "f", "id": "7"}})
    for run in skipped:
        edit_record(run, status="skipped")
    assert [job.id for job in Client().targets.jobs("local", 3)] == ["7"]
