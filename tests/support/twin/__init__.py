"""`twin`: a second torch device, which computes on the CPU and keeps an accelerator's rules.

It rests on torch's private API, and cannot be removed again. So tests reach it through `on_twin`,
which runs them in a process of its own.
"""

import functools
import importlib
import multiprocessing
import os
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest

NAME = "twin"


@functools.cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _call(module, name, folder, arguments):
    import torch

    from tests.support.twin import device, rules

    device.install()
    os.chdir(folder)
    try:
        getattr(importlib.import_module(module), name).__wrapped__(**arguments)
    except BaseException:  # noqa: BLE001 (pytest's own failures are no exceptions)
        return traceback.format_exc()
    finally:
        rules.state.reset()
        torch.use_deterministic_algorithms(False)
    return None


def on_twin(test):
    """Run a test in the twin's process, unless its `accelerator` is CUDA. Its arguments must pickle."""

    @functools.wraps(test)
    def run(**arguments):
        if arguments.get("accelerator") == "cuda":
            return test(**arguments)
        called = _process().submit(_call, test.__module__, test.__name__, os.getcwd(), arguments)
        if failure := called.result():
            pytest.fail(failure, pytrace=False)
        return None

    return run
