"""A first spec for images with boxes or masks."""

from __future__ import annotations

import math

from trainway.core.formatting import counted
from trainway.data.sources.listing import strip_wrapper_folders
from trainway.recipes.annotated.data import layout
from trainway.recipes.common.suggestion import Draft, FoundData
from trainway.recipes.image.suggest import usual_side

BACKBONE = "mobilenetv3_large_100.ra_in1k"
CPU_SIDE, GPU_SIDE, MIN_SIDE = 320, 640, 64
CPU_IMAGES_SEEN, GPU_IMAGES_SEEN = 8000, 50_000
MIN_EPOCHS, MAX_EPOCHS = 5, 100


def draft_for(recipe: str, found: FoundData) -> Draft:
    """Draft a spec that suits the images' size and number."""
    draft, listing = Draft(recipe), strip_wrapper_folders(found.listing)
    about = layout.describe(listing, found.data)
    assert about  # The kind has detected it.
    side = usual_side(listing, layout.input_images(listing), max)
    draft.inferred.append(
        f"There are {counted(about.images, 'image')} of about {side:,} pixels, as {about.format}."
    )
    if recipe == "segmentation" and about.has_boxes:
        draft.inferred.append("Their objects have outlines. For boxes, set recipe: detection.")
    draft.set("data.source", found.source)
    draft.set(
        "model.name",
        BACKBONE,
        "Or any timm backbone, or torchvision/NAME. Its weights are downloaded once.",
    )
    epochs = (GPU_IMAGES_SEEN if found.has_gpu else CPU_IMAGES_SEEN) / max(1, 0.8 * about.images)
    draft.set("train.epochs", min(MAX_EPOCHS, max(MIN_EPOCHS, math.ceil(epochs))))
    size = max(MIN_SIDE, min(side, GPU_SIDE if found.has_gpu else CPU_SIDE))
    draft.set("train.image_size", size, "The longer side. Small objects need more.")
    return draft
