"""A subprocess call that exports a packaged model, and scores the export beside the original."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from training.engine.packages import load_package
from training.engine.scoring import scoring_of
from trainway.core.privacy import turn_telemetry_off
from trainway.distributed.user_code import load
from trainway.runtime.replies import reply_to_call

CALIBRATION_SAMPLES, WARM_UP_SAMPLES = 256, 8


def export(exporter: str, package: str, into: str, train: str, held_out: str) -> dict[str, Any]:
    """Return the model's `file`, and the `rows` and `seconds` of the `original` and the `export`.

    Args:
        exporter: A function, as `module:name`. docs/serving.md describes it.
        package: The packaged model.
        into: An empty folder.
        train: The training split, packed as for evaluation.
        held_out: The reported split, likewise.
    """
    scoring = scoring_of(package)
    original = load_package(Path(package), "cpu")
    assert scoring.sampled_items and scoring.model_inputs
    samples = list(scoring.sampled_items(original, Path(train), CALIBRATION_SAMPLES))
    inputs = scoring.model_inputs(original, samples)
    reply: dict[str, Any] = {
        "file": load(exporter, None)(original, Path(package), Path(into), inputs)
    }
    for role, model in (("original", original), ("export", load_package(Path(into), "cpu"))):
        model.log_probabilities(inputs[:WARM_UP_SAMPLES])
        started = time.perf_counter()
        rows = list(scoring.score(model, Path(held_out), 0, 1))
        reply[role] = {"rows": rows, "seconds": time.perf_counter() - started}
    return reply


if __name__ == "__main__":
    turn_telemetry_off()
    reply_to_call(export)
