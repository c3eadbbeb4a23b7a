"""The exporter `onnx-int8`: static quantization, calibrated on training data."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from training.engine.packages import load_package
from training.engine.scoring import scoring_of
from training.export import to_onnx
from trainway.execution.workers import chunks

# A tensor's range is its extremes over all samples, or the mean of each small batch's extremes,
# which clips outliers. Which is better depends on the network, so both are tried.
AVERAGES_EXTREMES = (False, True)
BATCH = 4


class _Batches(quantization.CalibrationDataReader):
    """Feeds calibration batches to ONNX Runtime's quantizer."""

    def __init__(self, batches: Iterable[dict[str, np.ndarray]]) -> None:
        self._left = iter(batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._left, None)


def export(model: Any, package: Path, into: Path, samples: Sequence[Any]) -> str:
    """Write an ONNX package with 8-bit weights, and return its graph's file name.

    Half of the `samples` calibrate the ranges. The other half chooses the closer of two candidates.
    """
    name = to_onnx.export(model, package, into, samples)
    exact, scoring = load_package(into, "cpu"), scoring_of(package)
    calibration, check = samples[::2], samples[1::2] or samples
    graph = onnx.load(into / name).graph
    size = graph.input[0].type.tensor_type.shape.dim[0].dim_value or BATCH  # unless that is fixed

    def outputs_of(model: Any) -> Iterator[np.ndarray]:
        return (scoring.raw_outputs(model, batch) for batch in chunks(check, BATCH))

    errors = {}
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copy(into / name, Path(scratch, "float.onnx"))
        for averages in AVERAGES_EXTREMES:
            batches = (scoring.graph_inputs(exact, batch) for batch in chunks(calibration, size))
            _quantize(source, into / name, _Batches(batches), averages, scoring.quantized_operators)
            pairs = zip(outputs_of(load_package(into, "cpu")), outputs_of(exact), strict=True)
            error = sum(np.abs(found - expected).sum() for found, expected in pairs)
            errors[shutil.copy(into / name, Path(scratch, f"{averages}.onnx"))] = error
        shutil.copy(min(errors, key=errors.__getitem__), into / name)
    return name


def _quantize(
    source: Any, into: Path, batches: _Batches, averages: bool, operators: Sequence[str] | None
) -> None:
    quantization.quantize_static(
        source,
        into,
        batches,
        op_types_to_quantize=operators and list(operators),
        per_channel=True,
        reduce_range=True,  # With all 8 bits, sums overflow on x86 processors that lack VNNI.
        activation_type=quantization.QuantType.QUInt8,
        extra_options={"CalibMovingAverage": averages, "MatMulConstBOnly": True},
    )
