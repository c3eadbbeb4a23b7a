"""An exponential moving average of the weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class WeightEMA(nn.Module):
    """An exponential moving average (EMA) of a model's trainable weights.

    It is laid out as those are, so it is sharded and checkpointed like them.

    Batch norm's statistics are averaged too, since they must suit the weights.
    """

    def __init__(self, model: nn.Module, decay: float) -> None:
        super().__init__()
        self.decay = decay
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        statistics = [buffer for name, buffer in model.named_buffers() if ".running_" in f".{name}"]
        self.weights = nn.ParameterList(weight.detach().clone() for weight in weights)
        for number, buffer in enumerate(statistics):
            self.register_buffer(f"statistic_{number}", buffer.clone())
        self._live = [*weights, *statistics]
        self._sharded = [module for module in model.modules() if hasattr(module, "reshard")]

    def _pairs(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return zip([*self.weights, *self.buffers()], self._live, strict=True)

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Move the averages towards the model's weights.

        The decay starts low, or a short run's average would be mostly its random first weights.
        """
        decay = min(self.decay, step / (9 + step))
        for average, live in self._pairs():
            average.lerp_(live, 1 - decay)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Swap the averages into the model for the block."""
        self._swap()
        yield
        self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for module in self._sharded:
            module.reshard()  # type: ignore[operator]
        for average, live in self._pairs():
            kept = live.detach().clone()
            live.copy_(average)
            average.copy_(kept)
