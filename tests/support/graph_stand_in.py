"""CUDA graphs on a CPU, with their rules.

Capturing computes nothing. A replay runs no Python, and repeats the captured operations on the same
memory, with the same plain numbers. Reading a tensor's value is a wait, and an error in a capture.
"""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "equal")


def tensors(value):
    return [one for one in tree_leaves(value) if torch.is_tensor(one)]


class Tape(TorchDispatchMode):
    def __init__(self, capturing):
        super().__init__()
        self.capturing, self.calls, self.waits, self.before = capturing, [], [], {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given, name = tensors((args, kwargs)), operation.overloadpacket.__name__
        if name in WAITING or (
            name == "index" and any(one.dtype == torch.bool for one in given[1:])
        ):
            if self.capturing:
                raise RuntimeError("operation not permitted when stream is capturing")
            self.waits.append(name)
        for storage in (one.untyped_storage() for one in given if self.capturing):
            if storage.data_ptr() not in self.before:
                self.before[storage.data_ptr()] = storage, storage.clone()
        result = operation(*args, **(kwargs or {}))
        if operation.namespace == "aten":
            self.calls.append((operation, args, kwargs or {}, tensors(result)))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, results in self.calls:
            for old, new in zip(results, tensors(operation(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


class StandIn:
    def __init__(self, device):
        pass

    @contextmanager
    def warming_up(self):
        """torch's generator stands for the device's here, so only Python's and NumPy's are the host's."""
        with Tape(capturing=False) as tape:
            yield tape.waits

    def capture(self, run):
        tape = Tape(capturing=True)
        try:
            with torch.random.fork_rng(devices=[]), tape:
                return tape.replay, run()
        finally:
            for storage, kept in tape.before.values():
                storage.copy_(kept)


def install(monkeypatch):
    from training.engine import graphs

    whole = graphs._host_random_state
    monkeypatch.setitem(graphs.BACKENDS, "cpu", StandIn)
    monkeypatch.setattr(graphs, "_host_random_state", lambda: whole()[:-1])
