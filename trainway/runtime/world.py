"""Joining the other ranks."""

from __future__ import annotations

import os
from dataclasses import dataclass

import torch
import torch.distributed as dist


@dataclass(frozen=True)
class World:
    rank: int
    local_rank: int
    size: int
    device: torch.device

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_reduce(self, values: torch.Tensor) -> torch.Tensor:
        total = values.to(self.device, copy=True)
        if self.size > 1:
            dist.all_reduce(total)
        return total


def setup(seed: int) -> World:
    rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
    device = torch.device(os.environ.get("TORCH_DEVICE", "cpu"))
    if device.type in ("cuda", "xpu"):
        device = torch.device(device.type, local_rank)
        torch.accelerator.set_device_index(device)
    dist.init_process_group({"cuda": "nccl", "xpu": "xccl"}.get(device.type, "gloo"))
    torch.manual_seed(seed + rank)
    return World(rank, local_rank, dist.get_world_size(), device)


def cleanup() -> None:
    dist.destroy_process_group()
