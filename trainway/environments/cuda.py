"""Choosing a build of torch that a target's NVIDIA driver runs."""

from __future__ import annotations

import re

from trainway.environments.definition import Definition

# By CUDA's major version, the releases whose build on the package index is for that or an older one.
# CUDA 12's run on drivers from 525 on, and CUDA 13's need 580.
RELEASES = {12: "torch<2.11"}
FIRST_FOR_CUDA_13 = {"torch": (2, 11), "torchvision": (0, 26)}
_REQUIREMENT = re.compile(r"^[\s-]*(?:py)?(torch|torchvision)\s*([=<>~@!][^#;\n]*)", re.M | re.I)
_OWN_INDEX = re.compile(r"/whl/(cu|rocm|xpu)", re.I)
# These bring torch along.
_USES_TORCH = re.compile(r"torch|lightning|timm|accelerate|peft|ultralytics|fastai", re.I)


def limit_on_torch(definition: Definition, cuda: int) -> str | None:
    """Return the requirement that keeps torch to a build for this version of CUDA.

    Return None if the user has chosen a torch, or the environment has none.
    """
    files = (
        file
        for file in definition.files.values()
        if file.suffix in (".txt", ".in", ".yml", ".yaml")
    )
    requirements = "\n".join(file.read_text(errors="replace") for file in files)
    if definition.inherit or _chooses_torch(requirements):
        return None
    return (
        RELEASES.get(cuda)
        if _USES_TORCH.search(" ".join([requirements, *definition.needs]))
        else None
    )


def _chooses_torch(requirements: str) -> bool:
    """Tell whether requirements pin a torch, or name an index for it.

    A lower bound that older releases meet, like torch>=2.0, leaves the choice open.
    """
    for name, bounds in _REQUIREMENT.findall(requirements):
        least = re.search(r">=?\s*(\d+)\.?(\d*)", bounds)
        version = (int(least[1]), int(least[2] or 0)) if least else (0, 0)
        if re.search(r"[<~@]|(?<![>!])=", bounds) or version >= FIRST_FOR_CUDA_13[name.lower()]:
            return True
    return bool(_OWN_INDEX.search(requirements))
