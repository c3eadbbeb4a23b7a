"""Trainway takes a model from data to registry. This module is what training scripts use.

Its names are imported on first use, so `import trainway` itself loads nothing, not even torch.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainway.checkpoints.checkpoint import Checkpoint as Checkpoint
    from trainway.checkpoints.sampler import Sampler as Sampler
    from trainway.history.history import History as History
    from trainway.runtime.heartbeat import busy as busy
    from trainway.runtime.log import get_logger as get_logger
    from trainway.runtime.strategies import clip_grad_norm as clip_grad_norm
    from trainway.runtime.strategies import full_state_dict as full_state_dict
    from trainway.runtime.strategies import wrap as wrap
    from trainway.runtime.world import World as World
    from trainway.runtime.world import all_reduce as all_reduce
    from trainway.runtime.world import barrier as barrier
    from trainway.runtime.world import broadcast as broadcast
    from trainway.runtime.world import cleanup as cleanup
    from trainway.runtime.world import setup as setup

__version__ = "0.1.0"

_MODULES = {
    "checkpoints.checkpoint": ["Checkpoint"],
    "checkpoints.sampler": ["Sampler"],
    "history.history": ["History"],
    "runtime.heartbeat": ["busy"],
    "runtime.log": ["get_logger"],
    "runtime.strategies": ["wrap", "full_state_dict", "clip_grad_norm"],
    "runtime.world": ["World", "setup", "cleanup", "barrier", "broadcast", "all_reduce"],
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"trainway.{module}"), name)
    raise AttributeError(f"module 'trainway' has no attribute {name!r}")
