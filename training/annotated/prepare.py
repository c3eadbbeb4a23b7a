"""A subprocess call that fetches a network's initial weights and tries it out, before any job is queued."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torchvision.models import get_model_weights

from training.annotated import network
from training.annotated.network import Weights
from training.engine.packages import save_weights
from training.image.prepare import explain_download, read_weights
from trainway.core.errors import BadInput
from trainway.runtime.replies import reply_to_call
from trainway.spec.migrations import Tree
from trainway.spec.model import Model

MAX_CONVERTED_SHARE = 0.05  # of a backbone's weights, which timm may resize as it loads them
FAULTS = (AttributeError, TypeError, ValueError, RuntimeError, AssertionError, LookupError)


def prepare(
    recipe: str, settings: Tree, classes: int, side: int, new_head: bool, into: str
) -> None:
    """Run the network on a square canvas, and write those of its initial weights that are not random.

    With `new_head`, the layers that give the classes stay random even if their shapes fit.
    """
    model = Model.model_validate(settings)
    try:
        built = network.build(recipe, model.name, classes, model.args)
        with torch.no_grad():
            built.eval()(torch.zeros(1, side, side, 3))
    except FAULTS as error:
        raise BadInput(
            f"The model {model.name} does not run on {side}-pixel images: "
            f"{type(error).__name__}: {str(error).rstrip('.')}.",
            "Check model.name, model.args and train.image_size. A timm backbone must give feature "
            "maps, and a transformer needs model.args.dynamic_img_size=true.",
            code="model.forward_failed",
        ) from error
    if not (model.pretrained or model.weights):
        return
    given = read_weights(Path(model.weights)) if model.weights else {}
    if "normalize.mean" not in given and not model.name.startswith("torchvision/"):
        weights = _timm_backbone(recipe, model, classes, given)
    else:
        weights = given if "normalize.mean" in given else _torchvision_weights(model, given)
        wider = network.build(recipe, model.name, classes + 1, model.args).state_dict()
        weights = _fitting(weights, built.state_dict(), wider, new_head)
    save_weights(weights, Path(into, "weights.safetensors"))


def _timm_backbone(recipe: str, model: Model, classes: int, given: Weights) -> Weights:
    """Have timm load the given weights, or else its published ones, with their inputs' statistics."""
    args: dict[str, Any] = {**model.args, "pretrained": True}
    if model.weights:  # They may lack the classifier, so they are checked here instead.
        args |= {"pretrained_cfg_overlay": {"state_dict": given}, "pretrained_strict": False}
        try:
            built = network.build(recipe, model.name, classes, args)
        except FAULTS as error:
            raise _mismatch(f"timm says {' '.join(str(error).split())[:200]}") from error
        _require_loaded(network.backbone_of(built).state_dict(), given)
    else:
        with explain_download(model.name):
            built = network.build(recipe, model.name, classes, args)
    body = network.backbone_of(built)
    config = built.model.backbone.body.pretrained_cfg
    weights = {f"model.backbone.body.{name}": one for name, one in body.state_dict().items()}
    return weights | {f"normalize.{key}": torch.tensor(config[key]) for key in ("mean", "std")}


def _require_loaded(loaded: Weights, given: Weights) -> None:
    """Refuse a file that timm has passed over. It renames tensors, so they are known by their sums."""
    sums = {float(one.double().sum()) for one in given.values()}
    weights = {name: one for name, one in loaded.items() if one.ndim > 1}
    absent = [name for name, one in weights.items() if float(one.double().sum()) not in sums]
    if len(absent) > MAX_CONVERTED_SHARE * len(weights):
        raise _mismatch(f"they lack {', '.join(absent[:3])}")


def _torchvision_weights(model: Model, given: Weights) -> Weights:
    """Return a file's or the published weights of a torchvision model, under the network's names."""
    if not model.weights:
        with explain_download(model.name):
            published = get_model_weights(model.name.partition("/")[2]).DEFAULT
            given = dict(published.get_state_dict(progress=False, check_hash=True))
    return {f"model.{name}": one for name, one in given.items()}


def _fitting(given: Weights, expected: Weights, wider: Weights, new_head: bool) -> Weights:
    """Keep the tensors that fit. Only those whose shape follows the classes, as in `wider`, need not."""
    head = {name for name, one in expected.items() if one.shape != wider[name].shape}
    fitting = {
        name: one
        for name, one in given.items()
        if name in expected
        and one.shape == expected[name].shape
        and not (new_head and name in head)
    }
    optional = ("num_batches_tracked", "normalize.mean", "normalize.std")
    if absent := [n for n in expected if n not in {*fitting, *head} and not n.endswith(optional)]:
        raise _mismatch(f"they lack {', '.join(absent[:3])}, or have another shape there")
    return fitting


def _mismatch(reason: str) -> BadInput:
    return BadInput(
        f"The weights do not fit the model: {reason.rstrip('.')}.",
        "Check model.name and model.args against the model that the weights come from.",
        code="model.mismatched_weights",
    )


if __name__ == "__main__":
    reply_to_call(prepare)
