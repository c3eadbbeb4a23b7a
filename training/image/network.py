"""Building the network that training starts from."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from trainway.core.errors import BadInput
from trainway.recipes.image.inference import build_network
from trainway.spec.model import Model

# torchvision's defaults add auxiliary outputs, and differ between random and pretrained weights.
TORCHVISION_ARGS = {
    f"torchvision/{name}": {"aux_logits": False, "init_weights": True}
    for name in ("googlenet", "inception_v3")
}


def constructor_args(model: Model) -> dict[str, object]:
    return {**TORCHVISION_ARGS.get(model.name, {}), **model.args}


def build(model: Model, classes: int, code: Path | None, weights: Path | None) -> nn.Module:
    """Build the spec's network, load any initial weights, and freeze the backbone if it is asked for."""
    network = build_network(model.name, classes, constructor_args(model), code)
    if weights:
        load_backbone(network, load_file(weights))
    if model.freeze_backbone:
        freeze_backbone(network)
    return network


def pool_first(network: nn.Module) -> None:
    """Swap ReLU and max pooling in a ResNet's stem.

    They commute, and ReLU then has a quarter of the work.
    """
    names = {"timm.models.resnet": "act1", "torchvision.models.resnet": "relu"}
    name = names.get(type(network).__module__)
    if isinstance(network, nn.ModuleDict) and list(network)[2:4] == ["act1", "maxpool"]:
        name = "act1"  # timm's, cut down to its feature maps
    if name:
        relu, pool = getattr(network, name), network.maxpool
        if (type(relu), type(pool)) == (nn.ReLU, nn.MaxPool2d):
            setattr(network, name, pool)
            network.maxpool = relu


def classifier_of(network: nn.Module) -> Sequence[nn.Module]:
    """Find the layers whose size follows the number of classes."""
    if callable(find := getattr(network, "get_classifier", None)):
        heads = find()
        return list(heads) if isinstance(heads, tuple) else [heads]
    return [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1:]


def load_backbone(network: nn.Module, weights: dict[str, torch.Tensor]) -> None:
    """Load weights into the network.

    Every tensor must fit, but for the classifier's, which stay random if they do not.
    """
    expected = network.state_dict(keep_vars=True)
    heads = {id(p) for layer in classifier_of(network) for p in layer.parameters()}
    fitting = {k: v for k, v in weights.items() if k in expected and expected[k].shape == v.shape}
    absent = [
        name
        for name, tensor in expected.items()
        if name not in fitting and id(tensor) not in heads and "num_batches_tracked" not in name
    ]
    if absent:
        raise BadInput(
            f"The weights do not fit the model: {len(absent)} of its {len(expected)} tensors are "
            f"missing or of another shape, such as {', '.join(absent[:3])}.",
            "Check model.name and model.args against the model that the weights come from.",
            code="model.mismatched_weights",
        )
    network.load_state_dict(fitting, strict=False)


def freeze_backbone(network: nn.Module) -> None:
    """Freeze all but the classifier.

    Batch norm's statistics are part of the backbone, and stay as they are too.
    """
    network.requires_grad_(False)
    for layer in classifier_of(network):
        layer.requires_grad_(True)

    def use_stored_statistics(layer: nn.Module, inputs: object) -> None:
        layer.training = False

    for layer in network.modules():
        frozen = not any(parameter.requires_grad for parameter in layer.parameters())
        if frozen and getattr(layer, "track_running_stats", False):
            layer.register_forward_pre_hook(use_stored_statistics)
