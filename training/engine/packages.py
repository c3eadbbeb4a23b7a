"""Writing and loading packaged models: folders that predict without Trainway."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from trainway.core.files import check_format, write_json
from trainway.models.config import ModelConfig, read_config
from trainway.models.inference import decisions

if TYPE_CHECKING:
    import torch

FORMAT = 1


def save_weights(weights: dict[str, torch.Tensor], file: Path) -> None:
    """Save weights as safetensors.

    They are copied, since it refuses tensors that share memory or are channels-last.
    """
    import torch  # noqa: PLC0415 (tables need no torch)
    from safetensors.torch import save_file  # noqa: PLC0415 (tables need no torch)

    layout = torch.contiguous_format
    save_file({k: v.detach().clone(memory_format=layout) for k, v in weights.items()}, file)


def write_package(
    folder: Path,
    weights: dict[str, torch.Tensor],
    inference: ModuleType,
    config: ModelConfig,
    libraries: Iterable[str],
) -> None:
    """Write a packaged model: its weights, its `inference.py` and its `model.json`."""
    save_weights(weights, folder / "weights.safetensors")
    describe_package(folder, inference, config, libraries)


def describe_package(
    folder: Path,
    inference: ModuleType,
    config: ModelConfig,
    libraries: Iterable[str],
    helpers: Iterable[ModuleType] = (),
) -> None:
    """Write all of a package but its weights. `helpers` are copied beside the inference module."""
    shutil.copyfile(str(inference.__file__), folder / "inference.py")
    for helper in (decisions, *helpers):
        shutil.copyfile(file := Path(str(helper.__file__)), folder / file.name)
    # A local version, like the +cpu of torch, is on no index.
    pins = [
        f"{name}=={importlib.metadata.version(name).partition('+')[0]}"
        for name in sorted(libraries)
    ]
    write_json(folder / "model.json", {"format": FORMAT, **config, "requirements": pins})


def add_code(folder: Path, code: Path | None) -> None:
    """Copy the user's modules, if there are any, into the package."""
    if code:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(code, folder / "code", ignore=ignore, dirs_exist_ok=True)


def providers_of(modules: Collection[str]) -> set[str]:
    """Name the installed packages that these modules come from."""
    providers = importlib.metadata.packages_distributions() if modules else {}
    return {name for module in modules for name in providers.get(module, [])} - {"trainway"}


def load_package(folder: Path, device: str) -> Any:
    """Load a packaged model onto a device, through the package's own `inference.py`."""
    check_format(read_config(folder), FORMAT, "The model")
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # or Transformers downloads some, on a GPU
    spec = importlib.util.spec_from_file_location("inference", folder / "inference.py")
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    # Not through the loader, which would leave bytecode in the package.
    exec(compile((folder / "inference.py").read_bytes(), str(spec.origin), "exec"), vars(module))
    return module.load(folder, device)
