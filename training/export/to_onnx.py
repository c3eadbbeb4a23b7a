"""The exporter `onnx`."""

from __future__ import annotations

import io
import json
import re
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import onnx
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from training.engine.packages import describe_package, load_package
from training.engine.scoring import OnnxSource, scoring_for
from trainway.core.errors import BadInput
from trainway.models.config import ModelConfig, read_config
from trainway.models.inference import onnx_session

KEPT = ("recipe", "name", "classes", "task", "thresholds")
REFUSALS = (
    runtime_errors.NotImplemented,
    runtime_errors.InvalidGraph,
    runtime_errors.InvalidArgument,
    runtime_errors.Fail,
)


def export(model: Any, package: Path, into: Path, samples: Sequence[Any]) -> str:
    """Write a package that ONNX Runtime runs at any batch size, and return its graph's file name.

    Raises:
        BadInput: With the operation that cannot be exported.
    """
    config = read_config(package)
    scoring = scoring_for(config["recipe"])
    assert scoring.onnx_source
    source = scoring.onnx_source(model, into)
    stored: Mapping[str, object] = config
    config = cast(ModelConfig, {key: stored[key] for key in KEPT if key in stored} | source.config)
    config["preprocessing"] = source.preprocessing
    libraries = ["numpy", "onnxruntime", *source.libraries]
    describe_package(into, source.inference, config, libraries, [onnx_session])
    requirements = read_config(into)["requirements"]
    (into / "requirements.txt").write_text("".join(f"{line}\n" for line in requirements))
    traced = _trace_script(source) if source.needs_torchscript else _trace(source, package / "code")
    onnx.helper.set_model_props(
        traced, {key: json.dumps(config[key]) for key in ("classes", "preprocessing")}
    )
    onnx.save(traced, into / "model.onnx")
    try:
        for count in (1, 3):
            scoring.raw_outputs(load_package(into, "cpu"), samples[:count])
    except REFUSALS as error:
        raise BadInput(
            f"ONNX Runtime cannot run the exported model: {error}",
            code="export.onnx_runtime_failed",
        ) from error
    return "model.onnx"


def _trace(source: OnnxSource, code: Path) -> Any:
    """Trace the network into an ONNX model, and refuse one whose batch size is fixed."""
    network, inputs, axes = source.network, source.inputs, source.dynamic_axes
    try:
        program = torch.onnx.export(
            network,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(source.output_names),
            dynamic_shapes=tuple(axes for _ in inputs),
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        advice = "`trainway serve` and `--format docker` run the model as it is."
        raise BadInput(
            f"The model cannot be exported: {_describe_fault(error, code)}",
            advice,
            code="export.tracing_failed",
        ) from error
    assert program
    if isinstance(program.model.graph.inputs[0].shape[0], int):  # type: ignore[index]
        raise BadInput(
            "The model cannot be exported: its code fixes the size of the batch.",
            code="export.fixed_batch_size",
        )
    for node in program.model.graph.all_nodes():  # These name this machine's source files.
        node.metadata_props.clear()
    return program.model_proto


def _trace_script(source: OnnxSource) -> Any:
    """Trace a network with TorchScript, for inputs of just the given shapes."""
    file: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about each shape that is read
        torch.onnx.export(
            source.network,
            tuple(source.inputs.values()),
            file,
            input_names=list(source.inputs),
            output_names=list(source.output_names),
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def _describe_fault(error: BaseException, code: Path) -> str:
    """Name the operation that ONNX lacks, or else the line at which tracing has stopped."""
    causes = list(_causes(error))
    for cause in reversed(causes):
        if lacking := re.search(
            r"No ONNX function found for <OpOverload\(op='([\w.]+)'", str(cause)
        ):
            return f"ONNX has no operator for {lacking[1]}."
    first_line = str(causes[-1]).strip().partition("\n")[0][:300]
    frames = [frame for cause in causes for frame in traceback.extract_tb(cause.__traceback__)]
    in_user_code = [frame for frame in frames if Path(frame.filename).is_relative_to(code)]
    outside = [frame for frame in frames if "/torch/" not in frame.filename][1:]
    if not (in_user_code or outside):
        return first_line
    frame = (in_user_code or outside)[-1]
    return f"`{frame.line}` at {Path(frame.filename).name}, line {frame.lineno}: {first_line}"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
