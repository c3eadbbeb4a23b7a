"""Splitting the steps' time into data, communication and the rest, with no wait for the device.

Only what holds a step up counts. Loading or communication that runs beside the computation is free.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import nn

from trainway.distributed.strategies import unwrap
from trainway.distributed.world import World

Item = TypeVar("Item")

WARM_UP_STEPS = 3  # which allocate, tune and compile
PARTS = ("whole", "data", "communication")
# FSDP has no hooks around its collectives, so these methods of its parameter groups are timed.
FSDP_COLLECTIVES = ("unshard", "wait_for_unshard", "post_backward", "finalize_backward")


class Timer:
    """Measures how long the steps wait for data and for communication, through hooks on the model."""

    def __init__(self, model: nn.Module, world: World) -> None:
        self.world = world
        self.on_host = world.device.type in ("cpu", "mps")
        self.totals = dict.fromkeys(PARTS, 0.0)
        self.steps = self.samples = 0
        self._seen = 0
        self._spans: list[tuple[str, Any, Any]] = []
        self._since: Any = None  # when the computation last stopped for the other ranks
        self._hooks: dict[int, Any] = {}
        self._last = 0  # the parameter whose gradient comes last
        if isinstance(model, nn.parallel.DistributedDataParallel):
            self._time_ddp(model)
        else:
            self._time_fsdp(model)

    def _now(self) -> Any:
        """Return a timestamp, which on an accelerator is an event that the device has yet to reach."""
        if self.on_host:
            return time.perf_counter()
        event = torch.Event(self.world.device, enable_timing=True)
        event.record()
        return event

    def _add(self, part: str, start: Any) -> None:
        if self._seen >= WARM_UP_STEPS:
            self._spans.append((part, start, self._now()))

    def _time_ddp(self, model: nn.Module) -> None:
        """Time DDP's communication.

        DDP shares buffers before the forward pass, and ends its all-reduce after the last gradient.
        """

        def pause(*_: Any) -> None:
            self._since = self._now()

        def note(parameter: torch.Tensor) -> None:
            self._last = id(parameter)
            self._since = self._now()

        model.register_forward_pre_hook(pause)
        unwrap(model).register_forward_pre_hook(lambda *_: self.end_communication())
        for parameter in (one for one in model.parameters() if one.requires_grad):
            self._hooks[id(parameter)] = parameter.register_post_accumulate_grad_hook(note)

    def end_communication(self) -> None:
        """End the current wait for communication, if there is one. Call it after each backward pass."""
        if self._since is not None:
            self._add("communication", self._since)
        self._since = None

    def _time_fsdp(self, model: nn.Module) -> None:
        def timed(method: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                outermost = self._since is None
                if outermost:
                    self._since = self._now()
                try:
                    return method(*args, **kwargs)
                finally:
                    if outermost:
                        self.end_communication()

            return call

        for module in (one for one in model.modules() if hasattr(one, "_get_fsdp_state")):
            state = module._get_fsdp_state()  # type: ignore[operator]
            groups = getattr(state, "_fsdp_param_groups", None) or [
                getattr(state, "_fsdp_param_group", None)
            ]
            for group in groups:
                for name in (name for name in FSDP_COLLECTIVES if hasattr(group, name)):
                    setattr(group, name, timed(getattr(group, name)))

    def time_steps(self, loaded: Iterable[Item], size: Callable[[Item], int]) -> Iterator[Item]:
        """Yield the loaded steps, and time them.

        Each step lasts from asking for its batch to asking for the next.
        """
        start = self._now()
        for item in loaded:
            self._add("data", start)
            yield item
            self._add("whole", start)
            if self._seen >= WARM_UP_STEPS:
                self.steps += 1
                self.samples += size(item)
            self._seen += 1
            for key in [key for key in self._hooks if key != self._last]:
                self._hooks.pop(key).remove()
            self._sum(finished_only=True)
            start = self._now()

    def _sum(self, finished_only: bool) -> None:
        if not (self.on_host or finished_only) and self._spans:
            self._spans[-1][2].synchronize()
        while self._spans and (self.on_host or self._spans[0][2].query()):
            part, start, end = self._spans.pop(0)
            self.totals[part] += end - start if self.on_host else start.elapsed_time(end) / 1000

    def so_far(self) -> dict[str, float] | None:
        """Return the summed seconds of each part, as means over the ranks. Every rank must call it."""
        self._sum(finished_only=False)
        means = self.world.all_reduce([*self.totals.values()], "mean")
        counts = {"steps": self.steps, "samples": self.samples}
        return dict(zip(PARTS, means, strict=True)) | counts if self.steps else None
