from types import SimpleNamespace

from trainway.runtime.job import JobState
from trainway.targets.base import JobStatus
from trainway.targets.polling import RecentStatuses

PENDING, RUNNING = JobStatus(JobState.PENDING), JobStatus(JobState.RUNNING)


def test_queries_slow_down_to_a_limit_and_speed_up_after_a_change():
    time, asked = SimpleNamespace(now=0), []
    statuses = RecentStatuses(30, lambda: time.now)
    for time.now in range(1100):
        if not statuses.fresh("job"):
            asked.append(time.now)
            statuses.remember("job", PENDING if time.now < 1000 else RUNNING)
    change = next(moment for moment in asked if moment >= 1000)
    before, after = asked[: asked.index(change)], asked[asked.index(change) :]
    assert before[:3] == [0, 1, 2] and before[-1] - before[-2] == 30
    assert after[:3] == [change, change + 1, change + 2]
    assert (statuses.last("job"), statuses.last("another")) == (RUNNING, None)
