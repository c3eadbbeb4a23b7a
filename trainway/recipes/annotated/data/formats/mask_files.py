"""Reading a source in which each image has a file with its mask."""

from __future__ import annotations

from collections import Counter

from trainway.recipes.annotated.data.exports import AnnotatedImage, Export
from trainway.recipes.annotated.data.partners import only_one
from trainway.recipes.annotated.data.source import Source

FORMAT = "mask files"


def read(source: Source) -> list[Export]:
    """Read a source's masks. Where its images have masks in several sets, each set is an export."""
    is_cvat = any(name.rpartition("/")[2] == "labelmap.txt" for name in source.listing)
    by_set: dict[str, list[AnnotatedImage]] = {}
    for name, found in source.masks.partners.items():
        image, problem = only_one(found)
        one = AnnotatedImage(name, image, problem=problem, is_mask=True, shows_upright=is_cvat)
        by_set.setdefault(source.masks.sets[name], []).append(one)
    sets_of = Counter(image for some in by_set.values() for image in {one.image for one in some})
    if 2 * sum(count > 1 for image, count in sets_of.items() if image) > len(sets_of):
        return [
            Export(key, f"{FORMAT} in {key}", some, "unlabelled") for key, some in by_set.items()
        ]
    everything = [one for some in by_set.values() for one in some]
    return [Export("masks", FORMAT, everything, "unlabelled")] if everything else []
