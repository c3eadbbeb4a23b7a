"""The exporter `onnx`."""

from __future__ import annotations

import json
import re
import shutil
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from training.engine.packages import describe_package, load_package
from trainway.core.errors import BadInput
from trainway.core.files import read_json
from trainway.models.inference import exported
from trainway.recipes.image import inference
from trainway.recipes.language.inference import encode, padded

KEPT = ("recipe", "name", "classes", "task", "thresholds")
REFUSALS = (
    runtime_errors.NotImplemented,
    runtime_errors.InvalidGraph,
    runtime_errors.InvalidArgument,
    runtime_errors.Fail,
)
EXAMPLE = '''"""python example.py {what} ... predicts with model.onnx. See requirements.txt for what it needs."""
import sys
from pathlib import Path

from inference import load

model = load(Path(__file__).parent)
inputs = {inputs}
for given, answer in zip(sys.argv[1:], model.answers(inputs)):
    print(given, answer)
'''


class _Logits(torch.nn.Module):
    """A Hugging Face classifier with one plain output."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.network(input_ids=input_ids, attention_mask=attention_mask).logits


def export(model: Any, package: Path, into: Path, samples: Sequence[Any]) -> str:
    """Write a package that ONNX Runtime runs at any batch size, and return its graph's file name.

    Raises:
        BadInput: With the operation that cannot be exported.
    """
    config = read_json(package / "model.json")
    describe = _of_images if config["recipe"] == "image" else _of_texts
    network, inputs, preprocessing, libraries = describe(model, into)
    config = {key: config[key] for key in KEPT if key in config} | {"preprocessing": preprocessing}
    describe_package(into, exported, config, ["numpy", "onnxruntime", *libraries])
    requirements = read_json(into / "model.json")["requirements"]
    (into / "requirements.txt").write_text("".join(f"{line}\n" for line in requirements))
    program = _traced(network, inputs, package / "code")
    program.model.metadata_props.update(
        {key: json.dumps(config[key]) for key in ("classes", "preprocessing")}
    )
    for node in program.model.graph.all_nodes():  # These name this machine's source files.
        node.metadata_props.clear()
    program.save(into / "model.onnx", external_data=False)
    try:
        for count in (1, 3):
            load_package(into, "cpu").log_probabilities(samples[:count])
    except REFUSALS as error:
        raise BadInput(f"ONNX Runtime cannot run the exported model: {error}") from error
    return "model.onnx"


Described = tuple[torch.nn.Module, dict[str, torch.Tensor], dict[str, Any], list[str]]


def _of_images(model: Any, into: Path) -> Described:
    shutil.copyfile(inference.__file__, into / "images.py")
    files = "[Path(name).read_bytes() for name in sys.argv[1:]]"
    (into / "example.py").write_text(EXAMPLE.format(what="IMAGE", inputs=files))
    size = model.preprocessing["size"]
    pixels = torch.from_numpy(np.random.default_rng(0).random((2, 3, size, size), np.float32))
    return model.network, {"pixels": pixels}, model.preprocessing, ["pillow", "pillow-heif"]


def _of_texts(model: Any, into: Path) -> Described:
    tokenizer = model.tokenizer
    if not tokenizer.is_fast:
        raise BadInput(f"The tokenizer {type(tokenizer).__name__} cannot run without transformers.")
    tokenizer.backend_tokenizer.save(str(into / "tokenizer.json"))
    (into / "example.py").write_text(EXAMPLE.format(what="TEXT", inputs="sys.argv[1:]"))
    preprocessing = {
        "sequence_length": model.length,
        "truncation_side": tokenizer.truncation_side,
        "pad_token_id": tokenizer.pad_token_id,
    }
    # One text is shorter, so that the graph is traced with padding.
    rows = encode(tokenizer, ["one two three four five", "one"], model.length)
    model.network.config.use_cache = False
    inputs = padded(rows, tokenizer.pad_token_id)
    return _Logits(model.network).eval(), inputs, preprocessing, ["tokenizers"]


def _traced(network: torch.nn.Module, inputs: dict[str, torch.Tensor], code: Path) -> Any:
    axes = {0: "batch"} if "pixels" in inputs else {0: "batch", 1: "tokens"}
    try:
        program = torch.onnx.export(
            network,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["logits"],
            dynamic_shapes=tuple(axes for _ in inputs),
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        advice = "`trainway serve` and `--format docker` run the model as it is."
        raise BadInput(f"The model cannot be exported: {_fault(error, code)}", advice) from error
    assert program
    if isinstance(program.model.graph.inputs[0].shape[0], int):  # type: ignore[index]
        raise BadInput("The model cannot be exported: its code fixes the size of the batch.")
    return program


def _fault(error: BaseException, code: Path) -> str:
    """The operation that ONNX lacks, or else the line at which tracing has stopped."""
    causes = list(_causes(error))
    for cause in reversed(causes):
        if lacking := re.search(
            r"No ONNX function found for <OpOverload\(op='([\w.]+)'", str(cause)
        ):
            return f"ONNX has no operator for {lacking[1]}."
    first_line = str(causes[-1]).strip().partition("\n")[0][:300]
    frames = [frame for cause in causes for frame in traceback.extract_tb(cause.__traceback__)]
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(code)]
    outside = [frame for frame in frames if "/torch/" not in frame.filename][1:]
    if not (own or outside):
        return first_line
    frame = (own or outside)[-1]
    return f"`{frame.line}` at {Path(frame.filename).name}, line {frame.lineno}: {first_line}"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
