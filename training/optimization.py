"""The optimizer, its learning rate, and the precision that it works in."""

from __future__ import annotations

import math

import torch

from trainway.spec.model import Train

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def build_optimizer(model: torch.nn.Module, train: Train) -> torch.optim.Optimizer:
    # A fused step takes the tensors of one mesh, and `fsdp-tp` has two.
    members: dict[tuple[bool, object], list[torch.nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            key = parameter.ndim > 1, getattr(parameter, "device_mesh", None)
            members.setdefault(key, []).append(parameter)
    groups = [
        {"params": parameters, "weight_decay": train.weight_decay if decays else 0.0}
        for (decays, _), parameters in members.items()
    ]
    if train.optimizer == "sgd":
        return torch.optim.SGD(groups, train.lr, train.momentum, nesterov=train.momentum > 0)
    return torch.optim.AdamW(groups, train.lr, (train.momentum, 0.999), fused=True)


def learning_rate(train: Train, step: int, total: int, per_epoch: int) -> float:
    """The rate for the step after `step` finished ones. It has no state to save."""
    one_cycle = train.schedule == "one-cycle"
    share = train.warmup if train.warmup is not None else 0.3 if one_cycle else 0.05
    warmup = int(share * total)
    if step < warmup:
        return train.lr * (_glide(1 / 25, 1, step / warmup) if one_cycle else (step + 1) / warmup)
    if train.schedule == "step":
        return train.lr * train.decay_factor ** (step // per_epoch // train.decay_epochs)
    if train.schedule == "constant":
        return train.lr
    return train.lr * _glide(1, 0, (step - warmup) / (total - warmup))


def _glide(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return PRECISIONS[precision]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if device.type == "xpu" else torch.float32


def is_native_on_cpu(dtype: torch.dtype) -> bool:
    if dtype == torch.float32 or not torch.backends.mkldnn.is_available():
        return True
    name = "bf16" if dtype == torch.bfloat16 else "fp16"
    return getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")()
