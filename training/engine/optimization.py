"""The optimizer, its learning rate, and the precision that it works in."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from training.engine.muon import Muon
from trainway.spec.model import Train

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def build_optimizer(
    model: torch.nn.Module, train: Train, never_waits: bool = False
) -> torch.optim.Optimizer:
    """Build the spec's optimizer. Biases and norms get no weight decay.

    With `never_waits`, it takes a rate or a loss scale that is in a tensor without reading it.
    """
    # A fused step takes the tensors of one mesh, and `fsdp-tp` has two.
    members: dict[tuple[bool, bool, object], list[torch.nn.Parameter]] = {}
    hidden = _hidden_weights(model) if train.optimizer == "muon" else set()
    for parameter in model.parameters():
        if parameter.requires_grad:
            mesh = getattr(parameter, "device_mesh", None)
            decays = parameter.ndim > 1
            members.setdefault((decays, id(parameter) in hidden, mesh), []).append(parameter)
    groups = [
        {
            "params": parameters,
            "weight_decay": train.weight_decay if decays else 0.0,
            "orthogonal": orthogonal,
        }
        for (decays, orthogonal, _), parameters in members.items()
    ]
    if train.optimizer == "muon":
        return Muon(groups, train.lr, train.momentum)
    if train.optimizer == "sgd":
        is_sharded = any(
            mesh is not None for _, _, mesh in members
        )  # which the fused step does not take
        return _sgd(groups, train, never_waits and not is_sharded)
    return torch.optim.AdamW(groups, train.lr, (train.momentum, 0.999), fused=True)


def _sgd(groups: list[dict[str, Any]], train: Train, never_waits: bool) -> torch.optim.SGD:
    """Build SGD, with Nesterov momentum if it has any.

    Only the fused step reads its rate from a tensor without waiting for the device.
    """
    nesterov = train.momentum > 0
    sgd = torch.optim.SGD(
        groups, train.lr, train.momentum, nesterov=nesterov, fused=never_waits or None
    )
    if never_waits and nesterov:
        # If fp16's loss scale skips the first step, it would leave these uninitialised.
        for weight in (weight for group in groups for weight in group["params"]):
            sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return sgd


@contextmanager
def use_learning_rate(optimizer: torch.optim.Optimizer, lr: float | torch.Tensor) -> Iterator[None]:
    """Set the learning rate for one step.

    A CUDA graph's rate is a tensor, which must stay out of the groups that are checkpointed.
    """
    groups, before = optimizer.param_groups, [dict(group) for group in optimizer.param_groups]
    for group in groups:
        group["lr"] = lr
        if "capturable" in group and torch.is_tensor(lr):
            group["capturable"] = lr.is_cuda
    try:
        yield
    finally:
        if torch.is_tensor(lr):
            for group, saved in zip(groups, before, strict=True):
                group.update(saved)


def _hidden_weights(model: torch.nn.Module) -> set[int]:
    """Return the ids of the weights that Muon updates: matrices and filters, but not embeddings or the head."""
    layers = [
        one for one in model.modules() if getattr(getattr(one, "weight", None), "ndim", 0) > 1
    ]
    outer = [*layers[-1:], *(one for one in layers if isinstance(one, torch.nn.Embedding))]
    return {id(one.weight) for one in layers} - {id(one.weight) for one in outer}


def learning_rate(train: Train, step: int, total: int, per_epoch: int) -> float:
    """Return the scheduled learning rate after `step` finished steps. It has no state to save."""
    one_cycle = train.schedule == "one-cycle"
    default_warmup = 0.3 if one_cycle else 0.05
    warmup = int(total * (default_warmup if train.warmup is None else train.warmup))
    if step < warmup:
        return train.lr * (_cosine(1 / 25, 1, step / warmup) if one_cycle else (step + 1) / warmup)
    if train.schedule == "step":
        return train.lr * train.decay_factor ** (step // per_epoch // train.decay_epochs)
    if train.schedule == "constant":
        return train.lr
    if train.schedule == "linear":
        return train.lr * (total - step) / (total - warmup)
    return train.lr * _cosine(1, 0, (step - warmup) / (total - warmup))


def _cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype to autocast to. `auto` is a 16-bit one on CUDA and XPU, and else fp32."""
    if precision != "auto":
        return PRECISIONS[precision]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if device.type == "xpu" else torch.float32


def is_native_on_cpu(dtype: torch.dtype) -> bool:
    """Tell whether oneDNN supports the dtype on this CPU."""
    if dtype == torch.float32 or not torch.backends.mkldnn.is_available():
        return True
    name = "bf16" if dtype == torch.bfloat16 else "fp16"
    return getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")()
