"""Python imports this when a user's script starts. It adapts libraries as the script imports them."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import importlib.machinery
import importlib.util
import os
import signal
import sys
import time
from typing import Any

# By the module that is imported, the hook's module and its function.
HOOKS = {
    "torch.multiprocessing.spawn": ("trainway.runtime.hooks.script_ranks", "adapt_spawn"),
    "torch.distributed.launcher.api": ("trainway.runtime.hooks.script_ranks", "adapt_torchrun"),
    "lightning.pytorch.trainer.trainer": ("trainway.runtime.hooks.script_ranks", "adapt_lightning"),
    "pytorch_lightning.trainer.trainer": ("trainway.runtime.hooks.script_ranks", "adapt_lightning"),
    "lightning.fabric.fabric": ("trainway.runtime.hooks.script_ranks", "adapt_lightning"),
    "lightning_fabric.fabric": ("trainway.runtime.hooks.script_ranks", "adapt_lightning"),
}
# The same, for the hooks that record a script's settings, metrics and images.
RECORDING_HOOKS = {
    "argparse": ("trainway.runtime.hooks.settings", "adapt_argparse"),
    "hydra.core.utils": ("trainway.runtime.hooks.settings", "adapt_hydra"),
    "hydra.compose": ("trainway.runtime.hooks.settings", "adapt_hydra_compose"),
    "lightning.pytorch.core.saving": ("trainway.runtime.hooks.settings", "adapt_lightning"),
    "pytorch_lightning.core.saving": ("trainway.runtime.hooks.settings", "adapt_lightning"),
    "transformers.trainer": ("trainway.runtime.hooks.settings", "adapt_trainer"),
    "wandb": ("trainway.runtime.hooks.wandb_calls", "adapt"),
    "matplotlib.figure": ("trainway.runtime.hooks.figures", "adapt"),
}
WEIGHTS = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".joblib", ".npz", ".onnx", ".keras")
PAUSE_SECONDS = 0.03  # a few of the recorder's glances
_pauses_left = 100


def _adapt(name: str, module: Any) -> None:
    hooks, function = HOOKS[name]
    # A script's own module may hide one of Python's that a hook needs. It then only goes unrecorded.
    with contextlib.suppress(*([Exception] if name in RECORDING_HOOKS else [])):
        getattr(importlib.import_module(hooks), function)(module)


class _AdaptingFinder:
    """An import hook that runs a module's entry in `HOOKS` once the module is loaded."""

    def __init__(self) -> None:
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # `trainway launch` may start an interpreter that lacks Trainway.
        if name not in HOOKS or name in self.finding or not importlib.util.find_spec("trainway"):
            return None
        self.finding.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.finding.remove(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                _adapt(name, module)

            spec.loader.exec_module = execute_and_adapt
        return spec


def _run_shadowed_sitecustomize() -> None:
    this_folder = "trainway/runtime/site"  # A job may start `trainway launch`, which adds another.
    others = [path for path in sys.path if not path.endswith(this_folder)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def _let_gloo_settle() -> None:
    """Pause at exit for gloo's threads, in scripts that do not import trainway.

    `world.SETTLE_SECONDS` says why.
    """
    if "torch.distributed" in sys.modules and "trainway.distributed.world" not in sys.modules:
        time.sleep(0.5)


def _pause_before_saving(event: str, arguments: tuple[Any, ...]) -> None:
    """Let the clock of the file system tick, so that a save is dated after what was reported before it."""
    global _pauses_left
    if event == "open":
        is_written = isinstance(arguments[2], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (is_written and str(arguments[0]).removesuffix(".tmp").endswith(WEIGHTS)):
            return
    elif event != "trainway.save":
        return
    if _pauses_left:
        _pauses_left -= 1
        time.sleep(PAUSE_SECONDS)


if "TRAINWAY_ORDERS_SAVES" in os.environ and os.environ.get("RANK", "0") == "0":
    HOOKS["torch.serialization"] = "trainway.runtime.hooks.torch_save", "adapt_torch"
    sys.addaudithook(_pause_before_saving)
if "TRAINWAY_GUARDS_FILES" in os.environ and importlib.util.find_spec("trainway"):
    importlib.import_module("trainway.runtime.hooks.left_out").guard_files()
if "TRAINWAY_RANK_DIR" in os.environ:  # The runner sends this signal to a script that hangs.
    with contextlib.suppress(RuntimeError, OSError, ValueError):  # It has no standard error.
        faulthandler.register(signal.SIGURG, all_threads=False)
if "TRAINWAY_ONE_NODE" in os.environ:
    HOOKS["torch.distributed"] = "trainway.runtime.hooks.loopback", "adapt"
if "TRAINWAY_JOINS_MLFLOW" in os.environ:
    HOOKS["mlflow"] = "trainway.runtime.hooks.mlflow_calls", "adapt"
    atexit.register(_let_gloo_settle)
if "TRAINWAY_RECORDS_SCRIPT" in os.environ:
    HOOKS.update(RECORDING_HOOKS)
    for _name in RECORDING_HOOKS.keys() & sys.modules.keys():  # A `.pth` file has imported it.
        _adapt(_name, sys.modules[_name])
sys.meta_path.insert(0, _AdaptingFinder())
_run_shadowed_sitecustomize()
