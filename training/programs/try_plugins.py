"""A subprocess call that tries the user's functions on one made-up batch, before any job is queued."""

# ruff: noqa: PLC0415 (tables need no torch)

from __future__ import annotations

import pickle
from pathlib import Path

import numpy as np

from training.engine import plugins
from trainway.core.errors import BadInput
from trainway.distributed.user_code import blaming
from trainway.runtime.replies import reply_to_call
from trainway.spec.migrations import Tree
from trainway.spec.model import Train

MIN_SAMPLES = 32
GIVEN = (
    "A metric is given the labels, and probabilities with a column for each class. "
    "For decisions, take probabilities.argmax(1), or with data.multi_label, probabilities >= 0.5."
)


def try_plugins(settings: Tree, classes: int, multi_label: bool, code: str | None) -> None:
    """Run the spec's custom metrics, loss, transform and callbacks on a batch that has every class.

    Without `classes`, the problem is regression.
    """
    train, folder = Train.model_validate(settings), Path(code) if code else None
    random, count = np.random.default_rng(0), max(MIN_SAMPLES, 2 * classes) + 1
    if multi_label:
        labels = (np.arange(count)[:, None] + np.arange(classes)) % 2
        outputs = random.uniform(0.01, 0.99, (count, classes))
    elif classes:
        labels, outputs = np.arange(count) % classes, random.dirichlet([5] * classes, count)
    else:
        labels, outputs = random.uniform(1, 2, (2, count))
    for metric in plugins.load_metrics(train.metrics, folder).values():
        try:
            metric(labels, outputs)
        except BadInput as error:
            raise BadInput(
                error.cause, error.advice or (GIVEN if classes else ""), code=error.code
            ) from error
    if train.loss:
        _try_loss(train.loss, folder, np.log(outputs), labels)
    if train.transform:
        from training.image.transform import CustomTransform

        transform = CustomTransform(train.transform, folder)
        for size in (*train.progressive_sizes, train.image_size):
            with blaming("train.transform", train.transform, folder):
                transform(random.integers(0, 256, (size * 3 // 2, size * 2, 3), np.uint8), size)
    callbacks = plugins.Callbacks(train.callbacks, folder)
    with blaming("train.callbacks", ", ".join(train.callbacks), folder):
        callbacks.load_state_dict(pickle.loads(pickle.dumps(callbacks.state_dict())))


def _try_loss(path: str, code: Path | None, logits: np.ndarray, labels: np.ndarray) -> None:
    import torch

    loss = plugins.load_loss(path, code)
    given = torch.tensor(logits, dtype=torch.float32, requires_grad=True)
    targets = torch.tensor(labels, dtype=torch.float32 if labels.ndim > 1 else torch.int64)
    with blaming("train.loss", path, code):
        losses = plugins.check_sample_losses(loss(given, targets), len(given))
        if not getattr(losses, "requires_grad", False):
            raise BadInput(
                "It has no gradient.",
                "Compute it from the logits, with torch.",
                code="plugin.loss_without_gradient",
            )
        losses.sum().backward()
        if given.grad is None or not (losses.isfinite().all() and given.grad.isfinite().all()):
            raise BadInput(
                "It or its gradient is not finite on ordinary logits.",
                code="plugin.non_finite_loss",
            )


if __name__ == "__main__":
    reply_to_call(try_plugins)
