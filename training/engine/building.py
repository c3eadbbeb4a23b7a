"""Building a model, with its weights on only the ranks that need them."""

from __future__ import annotations

import gc
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.weak import WeakIdKeyDictionary


def build_seeded(build: Callable[[], nn.Module], seed: int, on_meta: bool = False) -> nn.Module:
    """Build a model whose first weights follow from the seed, at any number of ranks.

    Args:
        build: Makes the model. It may be called twice.
        seed: For torch's generator on the host, which is put back afterwards.
        on_meta: Whether to leave the parameters on `meta`, if the model can be built that way.
    """
    with torch.random.fork_rng(devices=[]):
        if on_meta:
            # Whatever needs the weights' values fails here. Any other error comes again below.
            with suppress(Exception):
                return _build_on_meta(build)
        torch.default_generator.manual_seed(seed)
        return build()


def _build_on_meta(build: Callable[[], nn.Module]) -> nn.Module:
    """Build a model with real buffers, and each parameter moved to `meta` before it is initialised.

    Raises:
        ValueError: If that leaves tensors which `wrap` would not replace by rank 0's.
    """
    twins, made = WeakIdKeyDictionary(), []

    def to_meta(module: nn.Module, name: str, weight: nn.Parameter) -> nn.Parameter:
        if weight.is_meta:
            return weight
        if weight not in twins:
            twins[weight] = nn.Parameter(weight.detach().to("meta"), weight.requires_grad)
            made.append(weakref.ref(twins[weight]))
        return twins[weight]

    hook = register_module_parameter_registration_hook(to_meta)  # type: ignore[arg-type]
    with hook, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of loading into `meta`; rank 0 gives all others
        model = build()
    twins.clear()
    gc.collect()
    held = {id(weight) for weight in model.parameters()}
    outside = any(ref() is not None and id(ref()) not in held for ref in made)
    values = (value for layer in model.modules() for value in vars(layer).values())
    if outside or any(map(torch.is_tensor, values)):
        raise ValueError("The model has tensors that are neither its parameters nor its buffers.")
    return model
