"""Causal language modelling, and text classification: samples, batches, loss and packaging."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from transformers import AutoConfig

from training.classification.classifier import Classifier
from training.engine.packages import add_code
from training.engine.task import Batch, MicroBatch
from training.language import attention
from training.language.tokens import rows_of
from trainway.core.files import write_json
from trainway.distributed.strategies import unwrap
from trainway.evaluation.multi_label import load_labels
from trainway.models.config import ModelConfig, read_config
from trainway.recipes.language.inference import network_class, padded
from trainway.runtime import order
from trainway.spec.model import Spec

IGNORED = -100


def next_token_batch(rows: list[list[int]], is_chat: bool = False) -> Batch:
    """Build the inputs and shifted targets of next-token prediction.

    Padding comes last, where a causal model cannot see it, so it needs no mask.

    A negative token is a prompt's: the model reads its complement, and is not asked to predict it.
    """
    batch = padded(rows, -1)["input_ids"]
    tokens, targets = batch.where(batch >= 0, ~batch), batch.where(batch >= 0, IGNORED)
    inputs = {"input_ids": tokens[:, :-1], "targets": targets[:, 1:]}
    if not is_chat:
        return inputs
    # A mask on the device would make the host wait for the number of these positions.
    return inputs | {"answers": (inputs["targets"] != IGNORED).flatten().nonzero()[:, 0]}


def next_token_losses(network: Any, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each position's loss, and whether its most likely token is right."""
    targets = batch["targets"]
    if (answers := batch.get("answers")) is None:
        logits = network(input_ids=batch["input_ids"], use_cache=False).logits
        losses = cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none")
        return losses.view_as(targets), logits.detach().max(-1).indices == targets
    # The head is a large part of a small model, so it gets only the positions of answers.
    head, wanted = unwrap(network).get_output_embeddings(), targets.flatten()[answers]  # type: ignore[operator]
    with head.register_forward_pre_hook(lambda _, inputs: inputs[0].flatten(0, 1)[answers][None]):
        logits = network(input_ids=batch["input_ids"], use_cache=False).logits[0].float()

    def spread(values: torch.Tensor) -> torch.Tensor:
        return values.new_zeros(targets.numel()).index_copy(0, answers, values).view_as(targets)

    return spread(cross_entropy(logits, wanted, reduction="none")), spread(
        logits.detach().max(-1).indices == wanted
    )


def flops_of(network: Any) -> tuple[int, int]:
    """Estimate the training FLOPs for each token and each pair of tokens in attention, as the PaLM paper does.

    A frozen matrix needs no gradient of its own, and an embedding is only looked up.
    """
    layers = (one for one in network.modules() if not isinstance(one, torch.nn.Embedding))
    matrices = [p for one in layers for p in one.parameters(recurse=False) if p.ndim > 1]
    config = network.config.get_text_config()
    depth, width = (getattr(config, key, 0) for key in ("num_hidden_layers", "hidden_size"))
    return sum(p.numel() * (6 if p.requires_grad else 4) for p in matrices), 12 * depth * width


class LanguageTask(Classifier):
    """Fine-tunes a Hugging Face model to classify texts or, without classes, to predict tokens."""

    def __init__(self, spec: Spec, inputs: dict[str, Path]) -> None:
        self.start = inputs["start"]
        about = read_config(self.start)
        self.is_chat = about.get("task") == "chat"
        self.tokens = np.load(inputs["train"] / "tokens.npy", mmap_mode="r")
        self.index = index = np.load(inputs["train"] / "index.npy")
        labels = (
            load_labels(index, inputs["train"]) if about["classes"] else np.zeros(len(index), int)
        )
        super().__init__(spec, inputs.get("code"), index, about["classes"], labels)
        self.kind = network_class(bool(self.classes))
        self.pad_token = AutoConfig.from_pretrained(self.start).pad_token_id if self.classes else 0
        self.saves_frozen_weights = not spec.model.lora

    def build_model(self) -> torch.nn.Module:
        # In the dtype that they were saved in, the weights are mapped from disk and not copied.
        # The Hub's kernels would be chosen for the host, or refuse `meta`.
        network = self.kind.from_pretrained(self.start, dtype=torch.float32, use_kernels=False)
        if self.spec.model.freeze_backbone:
            network.base_model.requires_grad_(False)
        if self.train.activation_checkpointing:
            network.gradient_checkpointing_enable({"use_reentrant": False})
        if settings := self.spec.model.lora:
            from training.language import lora  # noqa: PLC0415 (optional package)

            network = lora.add_adapters(network, settings, bool(self.classes))
        self.flops_per_token, self.flops_per_pair = flops_of(network)
        return network

    def move_to(self, device: torch.device) -> str | None:
        if device.type != "cpu":
            attention.skip_checks_that_wait()
        if self.is_chat or self.classes:
            attention.allow_any_width()
        return None

    def epoch_batches(self, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
        batches = super().epoch_batches(batch_size, seed, epoch)
        if self.train.group_by_length and (self.is_chat or self.classes):  # Blocks are all alike.
            return order.grouped_by_length(batches, self.index["length"], seed, epoch)
        return batches

    def work_in(self, micro_batch: MicroBatch) -> dict[str, float]:
        """Count the step's tokens and FLOPs.

        Padding does not count, and nor does computing activations a second time.
        """
        lengths = self.index["length"][micro_batch.batch].astype(float)
        if not self.classes:  # A sample's last token is only a target.
            lengths -= 1
        flops = self.flops_per_token * lengths.sum() + self.flops_per_pair * (lengths**2).sum()
        return {"tokens": float(lengths.sum()), "flops": float(flops)}

    def validation_batch(self, micro_batch: MicroBatch) -> Batch:
        rows = rows_of(self.tokens, self.index[micro_batch.samples])
        counts = torch.from_numpy(micro_batch.counts)
        if not self.classes:
            return next_token_batch(rows, self.is_chat) | {"counts": counts}
        labels = torch.from_numpy(self.labels[micro_batch.samples])
        return padded(rows, self.pad_token) | {"labels": labels, "counts": counts}

    def training_batch(self, micro_batch: MicroBatch) -> Batch:
        batch = self.validation_batch(micro_batch)
        if self.classes:
            batch["weights"] = torch.from_numpy(self.sample_weights[micro_batch.samples])
        return batch

    def loss_normalizer(self, micro_batch: MicroBatch) -> float:
        if self.classes:
            return super().loss_normalizer(micro_batch)
        entries = self.index[micro_batch.batch]
        return float((entries["label"] if self.is_chat else entries["length"] - 1).sum())

    def loss_and_metrics(self, model: torch.nn.Module, batch: Batch) -> dict[str, Any]:
        counts = batch["counts"]
        if self.classes:
            inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
            logits, labels = model(**inputs).logits.float(), batch["labels"]
            weighted = self.loss(logits, labels) * batch["weights"] if "weights" in batch else None
            return self.sums(logits, labels, counts, weighted)
        losses, right = next_token_losses(model, batch)
        counts = counts[:, None] * (batch["targets"] != IGNORED)
        return {
            "loss": (losses * counts).sum(),
            "accuracy": (right * counts).sum(),
            "count": counts.sum(),
        }

    def package(
        self, weights: dict[str, torch.Tensor], folder: Path, calibration: ModelConfig
    ) -> None:
        shutil.copytree(
            self.start, folder, ignore=shutil.ignore_patterns("*.safetensors*"), dirs_exist_ok=True
        )
        # Through a whole model, which knows which weights are tied and how to name them on disk.
        network: Any = self.build_model()
        if self.spec.model.lora:
            from training.language import lora  # noqa: PLC0415 (optional package)

            network = lora.merge_adapters(network, weights)
        else:
            for name, weight in network.named_parameters():
                weight.data = weights[name]  # or the host would hold the model twice
            network.load_state_dict(weights)
        network.save_pretrained(folder)
        write_json(
            folder / "model.json",
            read_config(self.start) | self.config() | calibration,
        )
        add_code(folder, self.code)


TASK = LanguageTask
