"""The exporter `onnx-int8`: static quantization, calibrated on training data."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import quantization

from training.engine.packages import load_package
from training.export import to_onnx

# A tensor's range is its extremes over all samples, or the mean of each small batch's extremes,
# which clips outliers. Which is better depends on the network, so both are tried.
AVERAGES_EXTREMES = (False, True)
BATCH = 4


class _Batches(quantization.CalibrationDataReader):
    """Feeds calibration batches to ONNX Runtime's quantizer."""

    def __init__(self, model: Any, samples: Sequence[Any]) -> None:
        self._left = (model.graph_inputs(batch) for batch in _batches(samples))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._left, None)


def export(model: Any, package: Path, into: Path, samples: Sequence[Any]) -> str:
    """Write an ONNX package with 8-bit weights, and return its graph's file name.

    Half of the `samples` calibrate the ranges. The other half chooses the closer of two candidates.
    """
    name = to_onnx.export(model, package, into, samples)
    exact = load_package(into, "cpu")
    calibration, check = samples[::2], samples[1::2] or samples
    expected, errors = _probabilities(exact, check), {}
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copy(into / name, Path(scratch, "float.onnx"))
        for averages in AVERAGES_EXTREMES:
            _quantize(source, into / name, _Batches(exact, calibration), averages, exact)
            error = np.abs(_probabilities(load_package(into, "cpu"), check) - expected).mean()
            errors[shutil.copy(into / name, Path(scratch, f"{averages}.onnx"))] = error
        shutil.copy(min(errors, key=errors.__getitem__), into / name)
    return name


def _quantize(source: Any, into: Path, batches: _Batches, averages: bool, model: Any) -> None:
    # A transformer's residual stream has outliers that 8 bits cannot hold.
    operators = ["MatMul", "Gemm"] if hasattr(model, "tokenizer") else None
    quantization.quantize_static(
        source,
        into,
        batches,
        op_types_to_quantize=operators,
        per_channel=True,
        reduce_range=True,  # With all 8 bits, sums overflow on x86 processors that lack VNNI.
        activation_type=quantization.QuantType.QUInt8,
        extra_options={"CalibMovingAverage": averages, "MatMulConstBOnly": True},
    )


def _batches(samples: Sequence[Any]) -> list[Sequence[Any]]:
    return [samples[start : start + BATCH] for start in range(0, len(samples), BATCH)]


def _probabilities(model: Any, samples: Sequence[Any]) -> np.ndarray:
    return np.exp(np.concatenate([model.log_probabilities(batch) for batch in _batches(samples)]))
