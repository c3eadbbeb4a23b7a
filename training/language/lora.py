"""Low-rank adapters: added before the model is wrapped, and merged before it is packaged."""

from __future__ import annotations

import warnings
from typing import Any

from peft import LoraConfig, get_peft_model

from trainway.core.errors import BadInput, suggest
from trainway.distributed.checkpoints.state import StateDict
from trainway.spec.model import Lora


def add_adapters(network: Any, lora: Lora, classifies: bool) -> Any:
    """Add LoRA adapters to a network. Only the adapters train, and a classifier's head."""
    leaves = {
        name.rpartition(".")[2]
        for name, layer in network.named_modules()
        if hasattr(layer, "weight")
    }
    for name in lora.target_modules:
        if name.rpartition(".")[2] not in leaves:
            cause = f"model.lora.target_modules names {name}, which is no layer of this model."
            raise BadInput(cause, suggest(name, leaves, most=30), code="model.unknown_lora_layer")
    config = LoraConfig(
        task_type="SEQ_CLS" if classifies else None,
        r=lora.r,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=lora.target_modules or "all-linear",
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # which peft sets itself for GPT-2
        return get_peft_model(network, config)


def merge_adapters(network: Any, trained: StateDict) -> Any:
    """Merge the trained adapters into a plain model, which loads without peft."""
    network.load_state_dict(network.state_dict() | trained)
    return network.merge_and_unload()
