"""A tiny detector or segmenter with its packed scenes, for training below the stages."""

import json

from tests.support.annotated import write_coco, write_masks
from trainway.core.home import Home
from trainway.data.kind import Packing
from trainway.data.store.versions import Store
from trainway.recipes.data_kinds import register
from trainway.recipes.registry import recipe_named
from trainway.spec.model import Data


def annotated_case(recipe, folder, pretrained=False):
    """Return a spec's file and the job's inputs. Pretrained weights are random, but freeze batch norm."""
    write = write_coco if recipe == "detection" else write_masks
    source, home = (
        write(folder / "scenes", {"train": 16, "val": 8}),
        Home.open(folder / "scenes-home"),
    )
    kind = recipe_named(recipe).data_kind
    digest = register(home, "scenes", Data(source=str(source)), kind.name).digest
    inputs = {"train": kind.pack(Store(home), Packing(digest, ["train", "val"]))}
    model = {"name": "test_resnet", "pretrained": False, "args": {"width": 32}}
    if pretrained:
        import timm
        import torch

        from training.annotated.prepare import prepare

        torch.save(
            timm.create_model("test_resnet", zero_init_last=False).state_dict(),
            folder / "backbone.pt",
        )
        model["weights"], inputs["start"] = str(folder / "backbone.pt"), folder
        prepare(recipe, model, 2, 64, False, str(folder))
    tree = {
        "recipe": recipe,
        "data": {"source": str(source)},
        "model": model,
        "train": {"image_size": 64},
    }
    (spec := folder / "scenes.yaml").write_text(json.dumps(tree))
    return str(spec), inputs
