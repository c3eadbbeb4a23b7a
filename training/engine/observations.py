"""Building what drift compares of an input: its measures, its embedding and its prediction."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainway.evaluation.drift_reference import Observation, project_embedding
from trainway.models.predictions import Answer


def sample_numbers(size: int, count: int) -> list[int]:
    """Choose at most `count` of the numbers below `size`, in order, and the same ones each time."""
    return sorted(np.random.RandomState(0).permutation(size)[:count].tolist())


def observation(
    measures: Mapping[str, object], answer: Answer, embedding: Any = None
) -> Observation:
    """Build one input's record for drift, or pass on the `error` of its answer."""
    if answer.get("error"):
        return {"error": answer["error"]}
    found: Observation = {"measures": measures}
    if (prediction := answer.get("labels", answer.get("label"))) is not None:
        found["prediction"] = prediction
    if embedding is not None:
        found["embedding"] = project_embedding(embedding)
    return found
