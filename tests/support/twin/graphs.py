"""CUDA graphs on the twin.

A capture leaves all memory as it was. A replay runs no Python of the model's: it repeats the
captured operations on the same memory, with the same plain numbers.
"""

from contextlib import contextmanager

import torch
from torch.utils._pytree import tree_leaves

from tests.support.twin.rules import state


def _tensors(value):
    return [one for one in tree_leaves(value) if torch.is_tensor(one)]


class Tape:
    def __init__(self):
        self.calls, self.before = [], {}

    def record(self, call, arguments):
        for storage in (one.untyped_storage() for one in _tensors(arguments)):
            if storage.data_ptr() not in self.before:
                self.before[storage.data_ptr()] = storage, storage.clone()
        self.calls.append((call, _tensors(result := call())))
        return result

    def replay(self):
        for call, results in self.calls:
            for kept, new in zip(results, _tensors(call()), strict=True):
                # An empty tensor may have been resized since, to take another's result.
                if new.numel() and kept.data_ptr() != new.data_ptr():
                    kept.copy_(new)


class Backend:
    """In place of `training.engine.graphs.Cuda`."""

    def __init__(self, device):
        self.module = torch.get_device_module(device)

    @contextmanager
    def warming_up(self):
        state.waits = []
        yield state.waits
        state.waits = []

    def capture(self, run):
        state.tape, random_state = (tape := Tape()), self.module.get_rng_state()
        try:
            return tape.replay, run()
        finally:
            state.tape = None
            self.module.set_rng_state(random_state)
            for storage, kept in tape.before.values():
                if kept.nbytes():
                    storage.copy_(kept)
