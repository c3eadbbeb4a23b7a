"""Gathering the validation samples' scores from all ranks."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from training.engine.batches import micro_batches
from training.engine.validation import SampleScores


@pytest.mark.parametrize("ranks", [1, 2, 7])
def test_listed_scores_are_gathered_once_and_in_order(ranks):
    by_rank = [SampleScores() for _ in range(ranks)]
    for rank, collected in enumerate(by_rank):
        for part in micro_batches(np.array([3, 0, 4, 1, 2]), 0, 0, rank, ranks, 2):
            scores = {
                "number": torch.from_numpy(part.samples),
                "found": [{"boxes": torch.ones(n, 4), "name": (n, "a")} for n in part.samples],
                "alike": [np.full(2, n) for n in part.samples],
            }
            collected.add(part, scores)
    world = SimpleNamespace(all_gather=lambda _: [one._parts for one in by_rank])
    scores = by_rank[-1].gather(world)
    assert scores["number"].tolist() == [0, 1, 2, 3, 4]
    assert scores["found"].shape == scores["alike"].shape == (5,)
    for number, found in enumerate(scores["found"]):
        assert isinstance(found["boxes"], np.ndarray) and found["boxes"].shape == (number, 4)
        assert found["name"] == (number, "a")
