"""Trainway takes a model from data to registry.

`train`, `predict` and `Client` drive it from Python, and the other names are for training scripts.
All are imported on first use, so `import trainway` itself loads nothing, not even torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainway.client.api import Client as Client
    from trainway.client.api import predict as predict
    from trainway.client.api import train as train
    from trainway.client.runs import RunHandle as RunHandle
    from trainway.core.errors import BadInput as BadInput
    from trainway.core.errors import Question as Question
    from trainway.core.errors import RunCancelled as RunCancelled
    from trainway.core.errors import RunFailed as RunFailed
    from trainway.core.errors import TrainwayError as TrainwayError
    from trainway.distributed.checkpoints.checkpoint import Checkpoint as Checkpoint
    from trainway.distributed.checkpoints.sampler import Sampler as Sampler
    from trainway.distributed.history.history import History as History
    from trainway.distributed.log import get_logger as get_logger
    from trainway.distributed.recipe import Callback as Callback
    from trainway.distributed.recipe import Recipe as Recipe
    from trainway.distributed.strategies import clip_grad_norm as clip_grad_norm
    from trainway.distributed.strategies import full_state_dict as full_state_dict
    from trainway.distributed.strategies import wrap as wrap
    from trainway.distributed.world import World as World
    from trainway.distributed.world import all_reduce as all_reduce
    from trainway.distributed.world import barrier as barrier
    from trainway.distributed.world import broadcast as broadcast
    from trainway.distributed.world import cleanup as cleanup
    from trainway.distributed.world import setup as setup
    from trainway.runtime.heartbeat import busy as busy
    from trainway.spec.issues import InvalidSpec as InvalidSpec

__version__ = "0.3.0"

_FOR_SCRIPTS = {
    "distributed.checkpoints.checkpoint": ["Checkpoint"],
    "distributed.checkpoints.sampler": ["Sampler"],
    "distributed.history.history": ["History"],
    "distributed.log": ["get_logger"],
    "distributed.recipe": ["Recipe", "Callback"],
    "distributed.strategies": ["wrap", "full_state_dict", "clip_grad_norm"],
    "distributed.world": ["World", "setup", "cleanup", "barrier", "broadcast", "all_reduce"],
    "runtime.heartbeat": ["busy"],
}
_MODULES = _FOR_SCRIPTS | {
    "client.api": ["Client", "train", "predict"],
    "client.runs": ["RunHandle"],
    "core.errors": ["TrainwayError", "BadInput", "Question", "RunFailed", "RunCancelled"],
    "spec.issues": ["InvalidSpec"],
}
# `import *` leaves the API out: a job's environment need not have its packages, and a script may
# well have a `train` of its own.
__all__ = [name for names in _FOR_SCRIPTS.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"trainway.{module}"), name)
    raise AttributeError(f"module 'trainway' has no attribute {name!r}")


def __dir__() -> list[str]:
    return ["__version__", *(name for names in _MODULES.values() for name in names)]
