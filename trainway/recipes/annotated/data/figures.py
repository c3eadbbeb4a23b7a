"""Summing up targets: in words for one sample, and by class for a version's report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from trainway.core.files import digest_of
from trainway.data.kind import Target
from trainway.data.store.manifest import File
from trainway.recipes.annotated.data import stored
from trainway.recipes.annotated.data.stored import Targets
from trainway.recipes.annotated.data.targets import AllTargets

# COCO's sizes, by the area in pixels at which each ends.
SIZES = {"small": 32**2, "medium": 96**2, "large": float("inf")}


def classes_in(targets: Targets) -> Counter[str]:
    """Count one image's boxes, or else its pixels, by class."""
    if "boxes" in targets:
        return Counter(box.label for box in targets["boxes"])
    return Counter(targets["pixels"])


def describe_target(targets: Targets, files: Mapping[str, File]) -> Target:
    """Describe one image's targets for `data diff`. Neither their files' names nor class numbers matter."""
    counts, mask = sorted(classes_in(targets).items()), targets.get("mask")
    if "boxes" in targets:
        text = ", ".join(f"{count:,} {name}" for name, count in counts) or "no objects"
    else:
        text = ", ".join(name for name, _ in counts) or "no classes"
    content = {**targets, "image": None, "mask": mask and files[mask].sha256}
    return Target(text, digest_of(content), (stored.NAME, mask) if mask else (stored.NAME,))


def count_objects(found: AllTargets) -> dict[str, dict[str, float]]:
    """Count each class's boxes, in all and by size."""
    figures = {
        name: dict[str, float](objects=0, **dict.fromkeys(SIZES, 0)) for name in found.classes
    }
    for box in (box for one in found.samples for box in one["boxes"]):
        figures[box.label]["objects"] += 1
        figures[box.label][next(size for size, end in SIZES.items() if box.area < end)] += 1
    return figures


def count_pixels(found: AllTargets) -> tuple[dict[str, dict[str, float]], float]:
    """Return the percentage of all pixels that each class has, and that which is unlabelled."""
    pixels: Counter[str] = Counter()
    for one in found.samples:
        pixels.update(one["pixels"])
    total = sum(one["size"][0] * one["size"][1] for one in found.samples)
    figures = {
        name: {"percent_of_pixels": round(100 * pixels[name] / total, 3)} for name in found.classes
    }
    return figures, max(0, 100 * (total - pixels.total()) / total)
