"""A first spec for images."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.formatting import counted
from trainway.data.formats.table_files import is_table
from trainway.data.sources.listing import Listing, split_of_folder, strip_wrapper_folders
from trainway.recipes.common.suggestion import Draft, FoundData
from trainway.recipes.image.data import idx
from trainway.recipes.image.data.image_files import has_image_suffix
from trainway.recipes.image.inference import Unreadable, decode

PHOTOGRAPH_SIDE, PRETRAINED = 64, "resnet18.a1_in1k"
IMAGES_MEASURED = 15
STEPS_FOR_A_HEAD, STEPS_FROM_NOTHING = 60, 400
MAX_EPOCHS = 40


def draft_for(found: FoundData) -> Draft:
    """Draft a spec that suits the images' size and number."""
    draft, listing, has_gpu = Draft("image"), strip_wrapper_folders(found.listing), found.has_gpu
    draft.set("data.source", found.source)
    if found.label:
        draft.set("data.label", found.label, "The table's column of labels.")
    count, side = _describe(draft, listing)
    if side < PHOTOGRAPH_SIDE:
        draft.inferred.append("They are small, so a small network is trained from random weights.")
        draft.set("model.name", "small-cnn", "Or any timm model, such as resnet18.")
        _set_length(draft, count, STEPS_FROM_NOTHING)
        draft.set("train.lr", 0.005)
        draft.set("train.image_size", max(8, min(side, 32)))
        draft.set("train.augment", False, "true crops and mirrors, which suits photographs.")
        return draft
    draft.inferred.append("They are photographs, so training starts from ImageNet's weights.")
    draft.set("model.name", PRETRAINED, "Or any timm model.")
    draft.set("model.pretrained", True, "The weights are downloaded once.")
    if not has_gpu:
        comment = "Quick on a CPU. For images unlike everyday objects, set false and lr 0.001."
        draft.set("model.freeze_backbone", True, comment)
    _set_length(draft, count, STEPS_FOR_A_HEAD * (5 if has_gpu else 1))
    draft.set("train.lr", 0.001 if has_gpu else 0.01)
    draft.set("train.image_size", 224 if has_gpu else 160, "Larger is slower, and often better.")
    return draft


def _set_length(draft: Draft, count: int, steps: int) -> None:
    batch_size = 64 if count > 2000 else 32 if count > 200 else 8
    epochs = math.ceil(steps * batch_size / max(1, 0.8 * count))
    draft.set("train.epochs", min(MAX_EPOCHS, max(2, epochs)))
    draft.set("train.batch_size", batch_size)


def _describe(draft: Draft, listing: Listing) -> tuple[int, int]:
    """Count the images and measure their usual shorter side, and note that in the draft."""
    if packed := [name for name in listing if idx.IMAGES.fullmatch(name)]:
        shapes = [idx.read(Path(listing[name].path), name, 3).shape for name in packed]
        count, side = sum(shape[0] for shape in shapes), min(shapes[0][1:])
        draft.inferred.append(f"There are {count:,} images of {side} pixels, in IDX files.")
        return count, side
    names = [name for name in listing if has_image_suffix(name)]
    if not names:
        draft.inferred.append("A table holds or names the images. They are read by the first run.")
        return 1000, PHOTOGRAPH_SIDE
    side = usual_side(listing, names, min)
    folders = {name.split("/")[-2] for name in names if "/" in name}
    classes = sorted(folder for folder in folders if not split_of_folder(folder))
    tables = [name for name in listing if is_table(name)]
    found = f"There are {counted(len(names), 'image')} of about {side:,} pixels"
    if len(classes) > 1:
        shown = ", ".join(classes[:8]) + (", …" if len(classes) > 8 else "")
        draft.inferred.append(f"{found}, in {len(classes):,} folders: {shown}.")
    elif tables:
        draft.inferred.append(f"{found}. Their labels are looked for in {', '.join(tables[:3])}.")
    else:
        advice = "Put each class in a folder, like cat/1.jpg, or add a table of files and labels."
        raise BadInput(
            f"{found}, and nothing gives them two or more classes.",
            advice,
            code="label.too_few_classes",
        )
    return len(names), side


def usual_side(listing: Listing, names: list[str], which: Callable[[Iterable[int]], int]) -> int:
    """Measure some of these images, and return the median of their `min` or `max` side."""
    sides = []
    for name in names[:: max(1, len(names) // IMAGES_MEASURED)]:
        try:
            sides.append(which(decode(Path(listing[name].path).read_bytes()).size))
        except Unreadable:  # Registration lists each of those.
            continue
    if not sides:
        raise BadInput(
            f"{names[0]} and the other images that were tried cannot be read.",
            code="image.unreadable",
        )
    return statistics.median_low(sides)
