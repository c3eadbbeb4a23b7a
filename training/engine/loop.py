"""The training loop."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from training.engine import batch_norm, batches, graphs, hardware, prefetch
from training.engine.building import build_seeded
from training.engine.early_stopping import BestScore
from training.engine.ema import WeightEMA
from training.engine.loader_workers import Loader
from training.engine.loss_scale import LossScaler
from training.engine.moving import to_device
from training.engine.optimization import (
    build_optimizer,
    compute_dtype,
    is_native_on_cpu,
    learning_rate,
    use_learning_rate,
)
from training.engine.plugins import Callbacks
from training.engine.prefetch import Step
from training.engine.report import Report, divergence_error, fallback_message
from training.engine.step_timer import Timer
from training.engine.task import Batch, MicroBatch, TrainingTask
from training.engine.validation import SampleScores
from trainway.distributed.checkpoints.checkpoint import Checkpoint
from trainway.distributed.checkpoints.state import StateDict
from trainway.distributed.strategies import clip_grad_norm, full_state_dict, unwrap, wrap
from trainway.distributed.world import World
from trainway.runtime import heartbeat, order
from trainway.spec.fields import seconds_in
from trainway.spec.model import Train

Weights = dict[str, torch.Tensor]


class Trainer:
    """Trains a `TrainingTask`'s model on this rank, with checkpoints, validation and callbacks.

    Every rank builds one, and makes the same calls.

    Attributes:
        model: The model as it is wrapped for DDP or FSDP.
        module: The same model without that wrapper.
        step: The optimizer steps taken so far, of `total`.
        per_epoch: The steps in an epoch.
        scored_step: The step at which the last finished epoch was validated.
    """

    def __init__(
        self,
        task: TrainingTask,
        train: Train,
        world: World,
        threads: int,
        code: Path | None = None,
    ) -> None:
        self.task = task
        self.train = train
        self.world = world
        self.threads = threads
        self.per_epoch = order.steps_per_epoch(len(task.train_samples), train.batch_size)
        self.total = min(train.epochs * self.per_epoch, train.max_steps or 2**62)
        self.dtype = compute_dtype(train.precision, world.device)
        # Sharding reads only rank 0's weights. A user's code may need them while it builds.
        on_meta = train.strategy != "ddp" and not world.is_main and not code
        self.model = wrap(
            build_seeded(task.build_model, train.seed, on_meta),
            train.strategy,
            shard_size=train.shard_size,
            tensor_size=train.tensor_size,
            reshard_after_forward=train.reshard_after_forward,
            precision="bf16" if self.dtype == torch.bfloat16 else "fp32",
            frozen_in_bf16=not task.saves_frozen_weights,
            compile=train.compile,
            world=world,
        )
        self.module = unwrap(self.model)
        self.notes = list(filter(None, [task.move_to(world.device)]))  # yet to be logged
        share = train.batch_size // (world.data_size * train.accumulation)
        is_too_small = (
            world.device.type != "cpu" and world.data_size > 1 and share < batch_norm.MIN_SAMPLES
        )
        if is_too_small and batch_norm.synchronise(self.module, world):
            self.notes.append(
                f"Batch norm takes its statistics from all ranks, as each has {share} samples."
            )
        self.graphs: graphs.GraphedStep | None = None
        no_graphs = graphs.why_no_graphs(train, world) if train.cuda_graphs else None
        uses_graphs = bool(train.cuda_graphs and not no_graphs)
        is_scaled_on_device = self.dtype == torch.float16 and world.device.type != "cpu"
        self.optimizer = build_optimizer(self.model, train, uses_graphs or is_scaled_on_device)
        self.loader = Loader(
            train.loader_workers,
            threads,
            world.device.type == "cpu",
            world.local_size,
            self.notes.append,
        )
        if uses_graphs:
            self.graphs = graphs.GraphedStep(
                self._update, world.device, self.optimizer, self._note_no_graphs
            )
        elif no_graphs:
            self._note_no_graphs(no_graphs)
        self.scaler = LossScaler(world, enabled=self.dtype == torch.float16)
        self.timer = Timer(self.model, world)
        self.step = self.scored_step = 0
        self.best = BestScore()
        self.best_weights: Weights = {}
        # The validation samples' scores under the weights that are kept.
        self.best_scores: dict[str, np.ndarray] = {}
        self.average = WeightEMA(self.module, train.ema) if train.ema else None
        self.callbacks = Callbacks(train.callbacks, code)

    def fit(self, report: Report, folder: Path) -> Weights:
        """Train on from the newest checkpoint in `folder`, and return the weights to keep.

        Only rank 0 gets the weights.
        """
        rule = self.train.early_stopping
        checkpoint = self._restore_checkpoint(report, folder)
        report.start(self.step, self.total, hardware.peak_flops(self.world.device, self.dtype))
        self.log = lambda values: report.values(values, self.step)
        self.callbacks.call("on_train_start", self)
        if self.world.device.type == "cpu" and not is_native_on_cpu(self.dtype):
            report.log(
                f"Warning: this CPU emulates {self.train.precision}, which is far slower than fp32."
            )
        while self.scored_step < self.total and not (reason := self._reason_to_stop()):
            epoch = self.scored_step // self.per_epoch + 1
            self.model.train()
            loaded = self._loaded(self.task.training_batch, self.epoch_micro_batches(epoch))
            for micro_batches in self.timer.time_steps(loaded, lambda step: len(step[0][0].batch)):
                lr = learning_rate(self.train, self.step, self.total, self.per_epoch)
                summed = self._step(micro_batches, lr)
                self.step += 1
                first, _ = micro_batches[0]
                work = {"samples": len(first.batch)} | self.task.work_in(first)
                report.step(self.step, summed, work, self.task.loss_normalizer(first), lr)
                while self.notes:
                    report.log(self.notes.pop(0))
                if self.average:
                    self.average.update(self.step)
                self.callbacks.call("on_step_end", self)
                checkpoint.step()
            report.flush()
            report.step_times(self.timer.so_far(), self.per_epoch)
            with self._use_ema_weights():
                # For thresholds alone, only the last weights need their scores.
                is_needed = rule or self.train.validate or self.step == self.total
                scores, sample_scores = self.validate() if is_needed else ({}, {})
                if not rule or self.best.update(rule, scores[rule.metric], epoch):
                    self.best_weights = self._gather_weights() if rule else {}
                    self.best_scores = sample_scores if self.train.threshold else {}
            self.scored_step = self.step
            report.epoch(epoch, self.step, self.task.validation_split, scores)
            self.callbacks.call("on_epoch_end", self, epoch, scores)
            if self.step < self.total:
                checkpoint.epoch()
        if self.step < self.total:
            report.log(f"Stopped after epoch {self.step // self.per_epoch}: {reason}.")
        if rule:
            report.log(f"Keeping the weights of epoch {self.best.epoch}.")
        self.callbacks.call("on_train_end", self)
        with self._use_ema_weights():
            weights = self.best_weights if rule else self._gather_weights()
        checkpoint.save()  # so that the run can be extended
        report.end(self.step, checkpoint.blocked_seconds)
        checkpoint.finish()
        return weights

    def repeat_first_epoch(self) -> Iterator[float]:
        """Take the first epoch's steps again and again, and yield each one's seconds with its loading."""
        self.model.train()
        while True:
            began = time.perf_counter()
            for step in self._loaded(self.task.training_batch, self.epoch_micro_batches(1)):
                self._step(step, learning_rate(self.train, 0, self.total, self.per_epoch))
                yield time.perf_counter() - began
                began = time.perf_counter()

    def _use_ema_weights(self) -> AbstractContextManager[None]:
        return self.average.applied() if self.average else nullcontext()

    def _reason_to_stop(self) -> str | None:
        rule = self.train.early_stopping
        return self.best.reason_to_stop(rule, self.scored_step // self.per_epoch) if rule else None

    def _restore_checkpoint(self, report: Report, folder: Path) -> Checkpoint:
        """Open the checkpoints in `folder`, and restore the newest one if there is any."""
        averages: dict[str, Any] = {"average": self.average} if self.average else {}
        checkpoint = Checkpoint(
            folder,
            every_steps=self.train.checkpoint_steps,
            every_seconds=seconds_in(self.train.checkpoint_interval),
            keep=self.train.checkpoints_kept,
            before_saving=report.flush,  # or the curves would lack the steps in between
            keep_frozen=self.task.saves_frozen_weights,
            world=self.world,
            model=self.model,
            optimizer=self.optimizer,
            progress=self,
            **averages,
        )
        settings = [dict(group) for group in self.optimizer.param_groups]
        self.step = checkpoint.restore()
        for group, from_spec in zip(self.optimizer.param_groups, settings, strict=True):
            group.update(from_spec)  # the spec's, which `resume` may have changed
        return checkpoint

    def state_dict(self) -> StateDict:
        """Return the loop's state for a checkpoint.

        The schedule and the position in the data follow from the step.
        """
        state = {"scored_step": self.scored_step, "scaler": self.scaler.state_dict()}
        state |= {"callbacks": self.callbacks.state_dict(), "best_scores": self.best_scores}
        return state | {"best": asdict(self.best), "best_weights": self.best_weights}

    def load_state_dict(self, state: StateDict) -> None:
        self.scored_step = state["scored_step"]
        self.best = BestScore(**state["best"])
        self.best_weights = state["best_weights"] if self.world.is_main else {}
        self.best_scores = state.get("best_scores", {})
        self.callbacks.load_state_dict(state.get("callbacks", []))
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _step(self, micro_batches: Step, lr: float) -> dict[str, torch.Tensor]:
        """Take one optimizer step, and return the loss and metrics summed over this rank's samples."""
        # Ranks average their gradients, so this makes the loss a mean over the whole batch.
        scale = self.world.data_size / self.task.loss_normalizer(micro_batches[0][0])
        inputs = [batch for _, batch in micro_batches]
        if self.graphs:  # What differs from step to step must reach a graph in tensors.
            numbers = torch.tensor([scale, lr], pin_memory=self.world.device.type == "cuda")
            return self.graphs([inputs, *numbers.to(self.world.device, non_blocking=True)])
        return self._update([inputs, scale, lr])

    def _update(self, arguments: list[Any]) -> dict[str, torch.Tensor]:
        """Run the forward and backward passes, and update the weights.

        A CUDA graph captures all of it.

        `arguments` holds the micro-batches, the loss's scale and the learning rate.
        """
        inputs, scale, lr = arguments
        totals: dict[str, torch.Tensor] = {}
        no_sync = getattr(self.model, "no_sync", nullcontext)
        for number, batch in enumerate(inputs, 1):
            with nullcontext() if number == len(inputs) else no_sync():
                summed = self.loss_and_metrics(self.model, batch)
                self.scaler.scale(summed["loss"] * scale).backward()
                self.timer.end_communication()
            totals = {name: totals.get(name, 0) + value.detach() for name, value in summed.items()}
        if self.train.clip_norm:
            self.scaler.unscale_(self.optimizer)
            clip_grad_norm(self.model, self.train.clip_norm)
        with use_learning_rate(self.optimizer, lr):
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return totals

    def _note_no_graphs(self, reason: str) -> None:
        self.notes.append(
            fallback_message(self.train.cuda_graphs, f"CUDA graphs are not used: {reason}.")
        )

    def loss_and_metrics(self, model: torch.nn.Module, batch: Batch) -> dict[str, Any]:
        """Move a batch to the device, and call the task's `loss_and_metrics` under autocast."""
        device = self.world.device
        with torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.task.loss_and_metrics(model, to_device(batch, device))

    @torch.no_grad()
    def validate(self) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """Return the validation metrics and any per-sample scores, which are the same on every rank."""
        if not self.task.validation_split:
            return {}, {}
        self.model.eval()
        for buffer in self.module.buffers():
            self.world.broadcast(buffer)  # batch norm's statistics differ by rank
        split = order.in_batches(self.task.validation_samples, self.train.batch_size)
        totals: dict[str, torch.Tensor] = defaultdict(lambda: torch.zeros(()))
        steps, collected = map(self._micro_batches, split), SampleScores()
        for micro_batches in self._loaded(self.task.validation_batch, steps):
            heartbeat.beat()
            for micro_batch, batch in micro_batches:
                results = self.loss_and_metrics(self.module, batch)
                collected.add(micro_batch, results.pop("scores", {}))
                for name, value in results.items():
                    totals[name] = totals[name] + value
        reduced = self.world.all_reduce(torch.stack([*totals.values()])).tolist()
        summed = dict(zip(totals, reduced, strict=True))
        count = summed.pop("count")
        if not math.isfinite(summed.get("loss", 0)):
            raise divergence_error(f"The {self.task.validation_split} loss", self.step)
        means, scores = (
            {name: value / count for name, value in summed.items()},
            collected.gather(self.world),
        )
        # Rank 0's count, should a user's metric draw random numbers.
        return means | (self.world.broadcast(self.task.metrics(scores)) if scores else {}), scores

    def epoch_micro_batches(self, epoch: int) -> Iterator[list[MicroBatch]]:
        """Yield this rank's micro-batches for each remaining step of the epoch."""
        train = self.train
        first = (epoch - 1) * self.per_epoch
        shuffled = self.task.epoch_batches(train.batch_size, train.seed, epoch)
        steps = range(self.step, min(first + self.per_epoch, self.total))
        return (self._micro_batches(shuffled[step - first], epoch, step) for step in steps)

    def _micro_batches(self, batch: np.ndarray, epoch: int = 0, step: int = 0) -> list[MicroBatch]:
        rank, ranks = self.world.data_rank, self.world.data_size
        accumulation, progress = self.train.accumulation, step / self.total
        return list(batches.micro_batches(batch, epoch, step, rank, ranks, accumulation, progress))

    def _loaded(
        self, load: Callable[[MicroBatch], Batch], steps: Iterator[list[MicroBatch]]
    ) -> Iterator[Step]:
        if load in self.task.loaders_of_user_code():
            return prefetch.copy_steps(self.loader.load(load, steps), self.world.device)
        return prefetch.prefetch_steps(load, steps, self.world.device, self.threads)

    def _gather_weights(self) -> Weights:
        """Gather the full state dict on rank 0, and refuse it if a weight is not finite."""
        weights = full_state_dict(self.model, self.task.saves_frozen_weights)
        # The last step's loss was computed before its update, and so cannot vouch for it.
        learned = (weights[name] for name, _ in self.module.named_parameters() if name in weights)
        if not self.world.broadcast(all(tensor.isfinite().all() for tensor in learned)):
            raise divergence_error("A weight", self.step)
        return weights
