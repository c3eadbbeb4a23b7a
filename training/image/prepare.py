"""A subprocess call that fetches a model's initial weights and tries it out, before any job is queued."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from training.engine.packages import save_weights
from training.image import network
from trainway.core.errors import BadInput
from trainway.core.files import write_json
from trainway.runtime.replies import reply_to_call
from trainway.spec.migrations import Tree
from trainway.spec.model import Model

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}

Weights = dict[str, torch.Tensor]


def prepare(
    settings: Tree,
    classes: int,
    size: int,
    code: str | None,
    into: str,
    progressive_sizes: Sequence[int] = (),
    new_head: bool = False,
    parent_statistics: dict[str, list[float]] | None = None,
) -> None:
    """Write the initial weights and the normalisation statistics, and run the model at each size.

    With `new_head`, the weights lose their classifier, even if it has as many classes.
    """
    model = Model.model_validate(settings)
    file = Path(into, "weights.safetensors")
    statistics = IMAGENET
    if model.weights:
        save_weights(read_weights(Path(model.weights)), file)
    elif model.pretrained:
        weights, statistics = download_pretrained(model)
        save_weights(weights, file)
    try:
        built = network.build(
            model, classes, Path(code) if code else None, file if file.exists() else None
        )
        with torch.no_grad():
            for size in dict.fromkeys([size, *progressive_sizes]):  # noqa: B020 (the error names it)
                output = built.eval()(torch.zeros(2, 3, size, size))
    except (
        ImportError,
        AttributeError,
        TypeError,
        ValueError,
        RuntimeError,
        AssertionError,
    ) as error:
        raise BadInput(
            f"The model {model.name} does not run on {size}-pixel images: "
            f"{type(error).__name__}: {str(error).rstrip('.')}.",
            "Check model.name, model.args and train.image_size; timm's transformers need "
            "model.args.img_size too. A model of your own is called "
            "with num_classes and model.args.",
            code="model.forward_failed",
        ) from error
    if model.weights and (published := getattr(built, "pretrained_cfg", None)):
        # These are what timm trains this model on.
        statistics = {key: list(published[key]) for key in IMAGENET}
    write_json(Path(into, "statistics.json"), parent_statistics or statistics)
    if new_head and model.weights:
        save_weights(_without_head(built, read_weights(Path(model.weights))), file)
    if getattr(output, "shape", None) != (2, classes):
        found = tuple(output.shape) if torch.is_tensor(output) else type(output).__name__
        raise BadInput(
            f"For 2 images and {classes} classes, {model.name} returns {found}.",
            code="model.wrong_output_shape",
        )


def _without_head(built: torch.nn.Module, weights: Weights) -> Weights:
    heads = {id(one) for layer in network.classifier_of(built) for one in layer.parameters()}
    names = {name for name, one in built.state_dict(keep_vars=True).items() if id(one) in heads}
    return {name: tensor for name, tensor in weights.items() if name not in names}


def read_weights(path: Path) -> Weights:
    """Read a state dict from a safetensors or torch file, without the prefixes of DDP and compile."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        stored = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        OSError,
        LookupError,
    ) as error:
        raise BadInput(
            f"{path} does not hold plain weights ({type(error).__name__}).",
            "Give a safetensors file, or one written by torch.save(model.state_dict(), …).",
            code="model.bad_weights_file",
        ) from error
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(stored, dict) and isinstance(stored.get(key), dict):
            stored = stored[key]
    tensors = stored if isinstance(stored, dict) else {}
    return {
        str(name).removeprefix("module.").removeprefix("_orig_mod."): value
        for name, value in tensors.items()
        if torch.is_tensor(value)
    }


def download_pretrained(model: Model) -> tuple[Weights, dict[str, list[float]]]:
    """Download a timm or torchvision model's pretrained weights, with its inputs' mean and std."""
    with explain_download(model.name):
        if model.name.startswith("torchvision/"):
            from torchvision.models import get_model, get_model_weights  # noqa: PLC0415 (start-up time)

            name = model.name.partition("/")[2]
            default = get_model_weights(name).DEFAULT
            published = get_model(name, weights=default)
            config = vars(default.transforms())
            if getattr(published, "transform_input", False):  # these were trained on -1 to 1
                config = {"mean": [0.5] * 3, "std": [0.5] * 3}
        else:
            import timm  # noqa: PLC0415 (start-up time)

            args: dict[str, Any] = model.args
            published = timm.create_model(model.name, pretrained=True, **args)
            config = published.pretrained_cfg
    return published.state_dict(), {key: list(config[key]) for key in ("mean", "std")}


@contextmanager
def explain_download(name: str) -> Iterator[None]:
    """Turn any failure to get a model's published weights into an error with advice."""
    try:
        yield
    except Exception as error:  # each hub client and HTTP library has its own
        raise BadInput(
            f"Cannot get the pretrained weights of {name}: {str(error).splitlines()[0]}",
            "Without a network, copy the weights file here and give it as model.weights.",
            code="model.download_failed",
        ) from error


if __name__ == "__main__":
    reply_to_call(prepare)
