"""CUDA's autocast, for the operations that the tests' models use."""

from functools import partial

import torch
from torch.utils._pytree import tree_map

from tests.support.twin import NAME
from tests.support.twin.rules import is_twin

IN_16_BITS = (
    "conv2d",
    "linear",
    "matmul",
    "mm",
    "bmm",
    "addmm",
    "baddbmm",
    "scaled_dot_product_attention",
)
IN_32_BITS = (
    "layer_norm",
    "mse_loss",
    "binary_cross_entropy_with_logits",
    "nll_loss",
    "exp",
    "log",
)


def _cast_and_call(operation, dtype, *args, **kwargs):
    def cast(value):
        is_eligible = is_twin(value) and value.is_floating_point() and value.dtype != torch.float64
        return value.to(dtype or torch.get_autocast_dtype(NAME)) if is_eligible else value

    with torch._C._ExcludeDispatchKeyGuard(
        torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)
    ):
        return operation(*tree_map(cast, args), **tree_map(cast, kwargs))


def _refuse(*_, **__):
    raise RuntimeError("binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.")


def register(operations, others):
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for names, dtype in ((IN_16_BITS, None), (IN_32_BITS, torch.float32)):
        for name in names:
            kernel = partial(_cast_and_call, getattr(torch.ops.aten, name).default, dtype)
            operations.impl(name, kernel, "AutocastPrivateUse1")
    operations.impl("binary_cross_entropy", _refuse, "AutocastPrivateUse1")
