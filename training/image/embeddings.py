"""An image model's features: what its last layer is given."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np

from trainway.core.errors import BadInput
from trainway.recipes.image.inference import Classifier


def embed(model: Classifier, prepared: list[Any]) -> np.ndarray:
    """Return the inputs of the network's last linear layer or convolution, averaged over any positions."""
    return require_embeddings(run_with_embeddings(model, prepared)[1])


def require_embeddings(embedded: np.ndarray | None) -> np.ndarray:
    """Return the embeddings, or refuse a network that gave none."""
    if embedded is None:
        raise BadInput(
            "This network has no linear layer or convolution to take embeddings from.",
            code="predict.no_embedding_layer",
        )
    return embedded


def run_with_embeddings(
    model: Classifier, prepared: list[Any]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Run the model, and return its log-probabilities and any embeddings."""
    from torch import nn  # noqa: PLC0415 (an export needs no torch)

    given: list[Any] = []

    def keep(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        given[:] = [inputs[0].movedim(1, -1) if isinstance(module, nn.Conv2d) else inputs[0]]

    with ExitStack() as stack:
        for layer in model.network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                stack.enter_context(layer.register_forward_pre_hook(keep))
        table = model.log_probabilities(prepared)
    if not given:
        return table, None
    positions = given[0].reshape(len(prepared), -1, given[0].shape[-1])
    return table, positions.float().mean(1).cpu().numpy()
