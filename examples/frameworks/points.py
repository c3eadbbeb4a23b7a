"""Points in a plane, labelled by whether they lie near the origin."""

import json
import sys
from pathlib import Path

import numpy as np


def draw(count: int, seed: int) -> "tuple[np.ndarray, np.ndarray]":
    points = np.random.default_rng(seed).normal(size=(count, 2)).astype(np.float32)
    return points, (np.linalg.norm(points, axis=1) < 1.2).astype(np.int64)


def output() -> Path:
    return Path(sys.argv[1])


def report(accuracy: float, ranks: int) -> None:
    scores = {"accuracy": float(accuracy), "ranks": ranks}
    (output() / "metrics.json").write_text(json.dumps(scores))
