"""A subprocess call that rewrites torch's own weights files as safetensors, which can be digested."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import Any

import torch
from safetensors.torch import save_file

from trainway.runtime.replies import reply_to_call


def _tensors(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if torch.is_tensor(value):
        yield name, value.detach().clone(memory_format=torch.contiguous_format)
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            yield from _tensors(item, f"{name}.{key}".lstrip("."))


def rewrite(files: dict[str, str], into: str) -> bool:
    """Merge torch files into one safetensors file, and tell whether they held plain weights.

    `files` maps each path to a prefix for its tensors' names.
    """
    try:
        loaded = {
            prefix: torch.load(path, "cpu", weights_only=True) for path, prefix in files.items()
        }
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
        return False
    tensors = dict(_tensors(loaded, ""))
    save_file(tensors, into)
    return bool(tensors)


if __name__ == "__main__":
    reply_to_call(rewrite)
