"""Packing images with their boxes or masks into the folder that `PackedImages` reads."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from trainway.core.caches import build_cached_folder, is_cached
from trainway.core.files import write_json
from trainway.core.parallel import in_threads
from trainway.core.progress import Progress
from trainway.data.kind import Packing, PathOf
from trainway.data.store.versions import Store
from trainway.execution.workers import Plan
from trainway.recipes.annotated import packed
from trainway.recipes.annotated.data.stored import AnnotatedColumns, StoredTargets, load_targets
from trainway.recipes.image.data import shard_packer
from trainway.recipes.image.data.shard_files import packed_size


def pack(
    folder: Path,
    store: Store,
    request: Packing,
    for_masks: bool,
    progress: Progress,
    plan: Plan | None,
) -> Path:
    """Fill a folder of the cache with links to the images' shards, and with their targets."""
    side, form = (
        int(request.options.get("side") or 0) or None,
        str(request.options.get("form", "auto")),
    )
    with store.home.lock(folder.name):
        if is_cached(folder):
            return folder
        digest = request.digest
        manifest, path_of = store.manifest(digest), store.paths(digest)
        targets = load_targets(path_of)
        images = [sample.path for sample in manifest.select(request.splits, request.without)]
        shards = shard_packer.pack(
            store, digest, request.splits, side, progress, form, plan, request.without
        )
        with build_cached_folder(folder) as scratch:
            for file in shards.iterdir():
                try:
                    os.link(file, scratch / file.name)
                except OSError:  # a file system without links
                    shutil.copyfile(file, scratch / file.name)
            if for_masks:
                arrays = _write_masks(
                    scratch / "masks.bin",
                    images,
                    targets,
                    manifest.classes,
                    path_of,
                    side,
                    progress,
                )
            else:
                arrays = _stack_boxes(images, targets, manifest.classes)
            arrays["sizes"] = np.array([targets[image]["size"] for image in images], np.int64)
            np.savez(scratch / "targets.npz", **arrays)  # type: ignore[arg-type]
            ids = cast(AnnotatedColumns, manifest.columns).get("category_ids", {})
            write_json(scratch / "targets.json", {"format": packed.FORMAT, "category_ids": ids})
    return folder


def _stack_boxes(
    images: Sequence[str], targets: StoredTargets, classes: list[str]
) -> dict[str, np.ndarray]:
    by_image = [targets[image]["boxes"] for image in images]
    boxes, numbers = (
        [box for some in by_image for box in some],
        {name: n for n, name in enumerate(classes)},
    )
    return {
        "starts": np.cumsum([0, *map(len, by_image)], dtype=np.int64),
        "corners": np.array([(b.x1, b.y1, b.x2, b.y2) for b in boxes], np.float64).reshape(-1, 4),
        "labels": np.array([numbers[box.label] for box in boxes], np.int64),
        "is_crowd": np.array([box.is_crowd for box in boxes], bool),
        "areas": np.array([box.area for box in boxes], np.float64),
    }


def _write_masks(
    path: Path,
    images: Sequence[str],
    targets: StoredTargets,
    classes: list[str],
    path_of: PathOf,
    side: int | None,
    progress: Progress,
) -> dict[str, np.ndarray]:
    def encode(image: str) -> bytes:
        mask = Image.fromarray(targets.draw_mask(image, classes, path_of))
        mask = mask.resize(packed_size(mask.size, side), Image.Resampling.NEAREST)
        mask.save(file := io.BytesIO(), "png", compress_level=3)
        return file.getvalue()

    starts = [0]
    with path.open("wb") as file:
        for content in in_threads(encode, images):
            starts.append(starts[-1] + file.write(content))
            progress("Packing masks", len(starts) - 1, len(images))
    return {"starts": np.array(starts, np.int64)}
