"""Choosing this rank's device, and the backend that goes with it."""

from __future__ import annotations

import os

import torch

from trainway.core.errors import BadInput, suggest
from trainway.runtime import rank_files
from trainway.runtime.faults import causes
from trainway.runtime.placement import Placement

NATIVE_BACKENDS = {"cuda": "nccl", "xpu": "xccl", "mps": "gloo", "cpu": "gloo"}
BACKENDS = ("gloo", "mpi", "nccl", "xccl")
# With one of these, a scheduler may show each rank only its own device.
VISIBILITY = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
)


def device_count(kind: str) -> int:
    module = getattr(torch, kind)
    return module.device_count() if module.is_available() else 0


def why_no_cuda() -> str:
    """Return CUDA's reason for not starting.

    `is_available` only warns of a driver that is too old, while starting CUDA raises that.
    """
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:
        return " ".join(str(error).split()).partition(" Please ")[0][:300]
    return ""


def choose_device(place: Placement, wanted: str | None) -> torch.device:
    """Choose this rank's device: `wanted`, else `TORCH_DEVICE`, else the best that there is.

    Its index is the local rank by default.
    """
    wanted = (wanted or os.environ.get("TORCH_DEVICE") or "auto").lower()
    if wanted == "auto":
        # MPS has no collectives, so several ranks on a Mac use the CPU.
        usable = (kind for kind in NATIVE_BACKENDS if kind != "mps" or place.size == 1)
        wanted = next(kind for kind in usable if device_count(kind))
    kind, _, index = wanted.partition(":")
    if kind not in NATIVE_BACKENDS or (index and not index.isdecimal()):
        raise BadInput(
            f"{wanted} is not a device.",
            suggest(kind, NATIVE_BACKENDS),
            code="distributed.unknown_device",
        )
    if not (count := device_count(kind)):
        cause = f"torch sees no {kind} device. {why_no_cuda() if kind == 'cuda' else ''}".strip()
        known = causes.recognise(cause)
        raise BadInput(
            cause,
            known[0].advice if known else "Check the driver, or unset TORCH_DEVICE.",
            code="distributed.device_unavailable",
        )
    if kind == "mps" and place.size > 1:
        raise BadInput(
            "Several ranks cannot share MPS.",
            "Use one, or set TORCH_DEVICE=cpu.",
            code="distributed.shared_mps",
        )
    if kind in ("cpu", "mps"):
        return torch.device(kind)
    # Every rank of a job has torchrun's variables, but only torchrun's own share one task's devices.
    is_a_task = place.launcher != "torch" or (
        rank_files.VARIABLE in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ
    )
    bound = count == 1 and is_a_task and any(name in os.environ for name in VISIBILITY)
    default = 0 if bound else place.local_rank
    number = int(index) if index else default
    if number >= count:
        raise BadInput(
            f"Rank {place.rank} needs {kind}:{number}, but its node has {count} such devices.",
            "Start at most one process for each device.",
            code="distributed.too_few_devices",
        )
    return torch.device(kind, number)


def choose_backend(device: torch.device, wanted: str | None) -> str:
    """Choose the backend: `wanted`, else `TORCH_BACKEND`, else the device's native one."""
    backend = (wanted or os.environ.get("TORCH_BACKEND") or "auto").lower()
    native = NATIVE_BACKENDS[device.type]
    if backend not in ("auto", *BACKENDS):
        raise BadInput(
            f"{backend} is not a backend.",
            suggest(backend, BACKENDS),
            code="distributed.unknown_backend",
        )
    if backend not in ("auto", "gloo", "mpi", native):
        raise BadInput(
            f"The backend {backend} does not run on {device.type}.",
            f"Use {native}.",
            code="distributed.backend_device_mismatch",
        )
    return native if backend == "auto" else backend
