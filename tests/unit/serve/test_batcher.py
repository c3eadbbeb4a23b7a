import asyncio

from app.serve.batcher import Batcher
from app.serve.model_process import ModelCrashed


class Echo:
    """It dies of the input 13."""

    def __init__(self):
        self.is_alive, self.batches = True, []

    async def start(self):
        self.is_alive = True

    async def predict(self, items, options):
        assert self.is_alive
        self.batches.append(items)
        await asyncio.sleep(0)
        if 13 in items:
            self.is_alive = False
            raise ModelCrashed("died")
        return [item * options["times"] for item in items]


def run(*requests):
    async def all_at_once():
        batcher = Batcher([worker], 4, lambda size: None)
        asked = (batcher.predict(items, {"times": times}) for items, times in requests)
        return await asyncio.gather(*asked, return_exceptions=True)

    worker = Echo()
    return asyncio.run(all_at_once()), worker.batches


def test_requests_share_a_batch_if_they_fit_and_have_the_same_options():
    answers, batches = run(([1], 1), ([2, 3], 1), ([4, 5], 1), ([6], 10))
    assert answers == [[1], [2, 3], [4, 5], [60]]
    assert batches == [[1, 2, 3], [4, 5], [6]]


def test_a_small_request_does_not_wait_for_all_of_a_large_one():
    answers, batches = run((list(range(12)), 1), ([20], 1))
    assert answers == [list(range(12)), [20]]
    assert 20 in batches[1]


def test_a_request_that_kills_the_model_fails_alone():
    (first, second, third), _ = run(([1], 1), ([13], 1), ([2], 1))
    assert (first, type(second), third) == ([1], ModelCrashed, [2])
