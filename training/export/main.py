"""A subprocess call that exports a packaged model, and scores the export beside the original."""

from __future__ import annotations

import time
from pathlib import Path

from training.engine.packages import load_package
from training.engine.scoring import Model, scoring_of
from trainway.core.privacy import turn_telemetry_off
from trainway.distributed.user_code import load
from trainway.recipes.common.replies import ExportReply, TimedRows
from trainway.runtime.replies import reply_to_call

CALIBRATION_SAMPLES, WARM_UP_SAMPLES = 256, 8


def export(exporter: str, package: str, into: str, train: str, held_out: str) -> ExportReply:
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
    file = load(exporter, None)(original, Path(package), Path(into), inputs)
    exported = load_package(Path(into), "cpu")

    def score(model: Model) -> TimedRows:
        scoring.raw_outputs(model, inputs[:WARM_UP_SAMPLES])
        started = time.perf_counter()
        rows = list(scoring.score(model, Path(held_out), 0, 1))
        return {"rows": rows, "seconds": time.perf_counter() - started}

    return {"file": file, "original": score(original), "export": score(exported)}


if __name__ == "__main__":
    turn_telemetry_off()
    reply_to_call(export)
