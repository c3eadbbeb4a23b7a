"""Telling a source's masks from its other images, and pairing the two."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from trainway.data.sources.listing import SPLIT_NAMES, Listing
from trainway.recipes.annotated.data.mask_values import looks_like_mask
from trainway.recipes.annotated.data.names import IMAGE_WORD, MASK_WORD, folder_of, stem_of
from trainway.recipes.annotated.data.partners import Partners
from trainway.recipes.image.data.image_files import IMAGE_SUFFIX

WORDS = "masks?|labels?|gt|seg|segmentation|annotation"
AFFIX = re.compile(rf"[ _.-]({WORDS})$|^({WORDS})[ _.-]")
# In a folder of masks, less is enough. CamVid has `_L`, and fastai's copy of it `_P`.
WEAK_AFFIXES = re.compile(r"[ _.-]([a-z]+)$"), re.compile(r"^([a-z]+)[ _.-]?(?=\d)")
IMAGE_AFFIX = re.compile(r"[ _.-](?:image|img|rgb|sat)$|^(?:image|img|rgb)[ _.-]?")
OF_INSTANCES = re.compile(r"segmentationobject|panoptic_(?:train|val)")
MASKS_TRIED = 5


@dataclass
class MaskPairs:
    """A source's masks.

    Attributes:
        partners: By mask, the images that it may belong to.
        sets: By mask, a name for those that are laid out like it, such as `masks_color`.
        of_instances: The masks that tell objects apart, and not classes.
    """

    partners: dict[str, list[str]] = field(default_factory=dict)
    sets: dict[str, str] = field(default_factory=dict)
    of_instances: set[str] = field(default_factory=set)

    def __contains__(self, name: str) -> bool:
        return name in self.partners or name in self.of_instances


def pair_masks(names: Sequence[str], listing: Listing) -> MaskPairs:
    """Find the masks among some images by their names, and confirm that by the content of a few."""
    shared = posixpath.commonpath(list({folder_of(name) for name in names})) if names else ""
    pairs, folders = MaskPairs(), {}
    for name in names:
        folder = folder_of(name)[len(shared) :].casefold()
        if OF_INSTANCES.search(folder):
            pairs.of_instances.add(name)
        elif (role := _mask_folder_in(folder)) or AFFIX.search(stem_of(name)):
            folders[name] = role
    if not folders:
        return pairs
    others = [name for name in names if name not in folders and name not in pairs]
    partners, by_set = Partners(others), dict[str, dict[str, list[str]]]()
    plain = Partners(others, lambda name: IMAGE_AFFIX.sub("", stem_of(name)))
    for name, role in folders.items():
        found, affix = _partners_of(name, bool(role), partners, plain)
        by_set.setdefault("/".join(filter(None, (role, affix))), {})[name] = found
    for key, masks in by_set.items():
        paired = [name for name, found in masks.items() if found]
        tried = paired[:: max(1, len(paired) // MASKS_TRIED)]
        if 2 * sum(looks_like_mask(Path(listing[name].path)) for name in tried) > len(tried):
            pairs.partners |= masks
            pairs.sets |= dict.fromkeys(masks, key)
    # A mask that has lost its image shows no weak affix, and so is in a set of its own.
    confirmed = set(map(folder_of, pairs.partners))
    for name, role in folders.items():
        if role and name not in pairs and folder_of(name) in confirmed:
            pairs.partners[name], pairs.sets[name] = [], role
    return pairs


@lru_cache(maxsize=4096)
def _mask_folder_in(folder: str) -> str:
    """Return the part of a path that marks it as one of masks, without any split, or else ""."""
    for part in reversed(folder.split("/")):
        if MASK_WORD.search(part):
            return re.sub("|".join(sorted(SPLIT_NAMES, key=len, reverse=True)), "", part).strip(
                "_- "
            )
        if IMAGE_WORD.search(part):
            break
    return ""


def _partners_of(name: str, in_mask_folder: bool, *indexes: Partners) -> tuple[list[str], str]:
    """Find a mask's images, and the affix by which its name differs from theirs."""
    stem = stem_of(name)
    stems = [(stem, "")] if in_mask_folder else []
    for pattern in (AFFIX, *WEAK_AFFIXES) if in_mask_folder else (AFFIX,):
        if match := pattern.search(stem):
            stems.append((IMAGE_SUFFIX.sub("", pattern.sub("", stem, 1)), match[0].strip(" _.-")))
    for index in indexes:
        for shorter, affix in stems:
            if found := index.find(name, shorter):
                return found, affix
    return [], stems[0][1]
