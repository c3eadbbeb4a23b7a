"""Scaling the loss in fp16, with one decision for all ranks on whether to skip a step."""

from __future__ import annotations

from typing import Any

import torch

from trainway.distributed.world import World


class LossScaler(torch.GradScaler):
    """A `GradScaler` that also works under tensor parallelism.

    torch shares an overflow only over the mesh of the first gradient. Under `fsdp-tp` that leaves
    out the ranks with the other slices of a layer, which would take the step that this one skips.
    """

    def __init__(self, world: World, enabled: bool) -> None:
        super().__init__(world.device.type, enabled=enabled)
        self.world = world

    def _unscale_grads_(self, *args: Any, **kwargs: Any) -> dict[torch.device, torch.Tensor]:
        overflows = super()._unscale_grads_(*args, **kwargs)
        if self.world.tensor_size > 1:
            for overflow in overflows.values():
                overflow.copy_(self.world.all_reduce(overflow, "max"))
        return overflows
