"""Preparing a text classifier for the ONNX exporter."""

from pathlib import Path
from typing import Any

import torch

from training.engine.scoring import OnnxSource
from training.export.example import write_example
from trainway.core.errors import BadInput
from trainway.recipes.language import onnx_inference
from trainway.recipes.language.inference import encode, padded


class _Logits(torch.nn.Module):
    """A Hugging Face classifier with one plain output."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.network(input_ids=input_ids, attention_mask=attention_mask).logits


def onnx_source(model: Any, into: Path) -> OnnxSource:
    """Write the export's tokenizer and example, and return the network to trace."""
    tokenizer = model.tokenizer
    if not tokenizer.is_fast:
        raise BadInput(
            f"The tokenizer {type(tokenizer).__name__} cannot run without transformers.",
            code="export.slow_tokenizer",
        )
    tokenizer.backend_tokenizer.save(str(into / "tokenizer.json"))
    write_example(into, "TEXT", "sys.argv[1:]")
    preprocessing = {
        "sequence_length": model.length,
        "truncation_side": tokenizer.truncation_side,
        "pad_token_id": tokenizer.pad_token_id,
    }
    # One text is shorter, so that the graph is traced with padding.
    rows = encode(tokenizer, ["one two three four five", "one"], model.length)
    model.network.config.use_cache = False
    return OnnxSource(
        network=_Logits(model.network).eval(),
        inputs=padded(rows, tokenizer.pad_token_id),
        dynamic_axes={0: "batch", 1: "tokens"},
        preprocessing=preprocessing,
        inference=onnx_inference,
        libraries=["tokenizers"],
    )
