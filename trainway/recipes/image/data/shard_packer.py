"""Packing a version's images into shards. They are a cache, outside the version's digest.

Workers write shards into a pool, and a version's folder links to those that it needs. So a new
version packs only its new images, and packing that was killed goes on where it was.
"""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from trainway.core.caches import build_cached_folder, discard, is_cached
from trainway.core.files import digest_of, require_room, write_json
from trainway.core.parallel import in_threads
from trainway.core.progress import Progress, silent
from trainway.data.labels.tags import tags_of
from trainway.data.splits.assignment import draw
from trainway.data.store.manifest import Manifest
from trainway.data.store.samples import Sample
from trainway.data.store.versions import Store
from trainway.evaluation.multi_label import multi_hot
from trainway.execution.workers import Plan, Workers, chunks
from trainway.recipes.image.data import shard_files, shards
from trainway.recipes.image.data.shard_files import Member
from trainway.recipes.image.inference import Levels

MAX_SHARDS = 256  # new ones, and reused ones: each takes a file descriptor in training
MIN_IMAGES, MIN_ROWS = 256, 8192  # in a shard
MAX_DECODED_BYTES = 64 * 2**30
MANY_IMAGES = 20_000
IMAGES_MEASURED = 16


def pack(
    store: Store,
    digest: str,
    splits: Sequence[str],
    side: int | None,
    progress: Progress = silent,
    form: str = "auto",
    plan: Plan | None = None,
    without: Sequence[str] = (),
) -> Path:
    """Pack the images of these splits into shards, and return their folder.

    The shorter side is at most `side`, and the `form` is decoded or compressed. Without a `side`
    the shards hold the original files. `without` has ids to leave out.
    """
    key = digest_of([shards.FORMAT, digest, splits, side, form, *without])
    folder = store.home / "cache" / f"shards-{key[:32]}"
    with store.home.lock(f"shards-{side}"):
        if is_cached(folder):
            return folder
        manifest, paths = store.manifest(digest), store.paths(digest)
        samples = manifest.select(splits, without)
        members = _members(manifest, samples, paths)
        form, each = _choose_form(store, list(members.values()), side, form, manifest.levels)
        stretch = "".join(f"-{level}" for level in manifest.levels or [])
        pool = store.home / "cache" / f"pool-{side}-{form}{stretch}"
        pool.mkdir(parents=True, exist_ok=True)
        names = _take_reusable_shards(pool, members)
        require_room(pool, each * len(members), "Packing the images")
        with Workers(plan or Plan(), store.home / "scratch", progress) as workers:
            names += _write_shards(
                pool, list(members.values()), side, form, manifest.levels, workers
            )
        with build_cached_folder(folder) as scratch:
            _link(scratch, pool, names, manifest, samples)
    return folder


def _members(
    manifest: Manifest, samples: list[Sample], paths: Callable[[str], Path]
) -> dict[int, Member]:
    files = {name: str(paths(name)) for name in dict.fromkeys(sample.path for sample in samples)}
    keys = (shard_files.key_of(manifest.content_of(sample)) for sample in samples)
    return {key: (key, files[s.path], s.row) for key, s in zip(keys, samples, strict=True)}


def _choose_form(
    store: Store, members: list[Member], side: int | None, form: str, levels: Levels | None
) -> tuple[str, int]:
    """Choose between decoded and compressed shards, and estimate the bytes of one image."""
    some = members[:: max(1, len(members) // IMAGES_MEASURED)]

    def mean_bytes(form: str) -> int:
        packed = in_threads(lambda member: shard_files.content_of(member, side, form, levels), some)
        return sum(content.size for content in packed) // len(some)

    if form != "compressed":
        each = mean_bytes("decoded")
        room = shutil.disk_usage(store.home.root).free // 2
        if form == "decoded" or not side or each * len(members) <= min(MAX_DECODED_BYTES, room):
            return "decoded", each
    return "compressed", mean_bytes("compressed")


def _take_reusable_shards(pool: Path, members: dict[int, Member]) -> list[str]:
    """List the pool's shards that are at least half of use, and remove their images from `members`."""
    names: list[str] = []
    for listing in sorted(pool.glob("*.npy"), key=lambda path: (-path.stat().st_size, path)):
        try:
            keys = shard_files.keys_in(np.load(listing))
        except (ValueError, EOFError, LookupError, SyntaxError, TokenError):
            discard(listing)  # It is damaged, and its images are packed again.
            continue
        useful = [key for key in keys if key in members]
        if 2 * len(useful) >= len(keys) and len(names) < MAX_SHARDS and is_cached(listing):
            names.append(listing.stem)
            for key in useful:
                del members[key]
    return names


def _write_shards(
    pool: Path,
    members: list[Member],
    side: int | None,
    form: str,
    levels: Levels | None,
    workers: Workers,
) -> list[str]:
    are_rows = bool(members) and members[0][2] is not None
    size = max(MIN_ROWS if are_rows else MIN_IMAGES, math.ceil(len(members) / MAX_SHARDS))
    large = bool(side) and not are_rows and len(members) >= MANY_IMAGES
    names = []
    for name in workers.map(
        shard_files.write, chunks(members, size), str(pool), side, form, levels, large=large
    ):
        names.append(name)
        workers.progress("Packing images", min(len(names) * size, len(members)), len(members))
    return names


def _link(
    folder: Path, pool: Path, names: list[str], manifest: Manifest, samples: list[Sample]
) -> None:
    listings = [np.load(pool / f"{name}.npy") for name in names]
    listed = np.concatenate(listings)
    places = {key: number for number, key in enumerate(shard_files.keys_in(listed))}
    order = [places[shard_files.key_of(manifest.content_of(sample))] for sample in samples]
    numbers = {label: number for number, label in enumerate(manifest.classes)}
    index = np.zeros(len(samples), shards.INDEX)
    index["shard"] = np.repeat(range(len(names)), list(map(len, listings)))[order]
    for field in ("offset", "length", "shape"):
        index[field] = listed[field][order]
    if manifest.has_tags:
        np.save(
            folder / "labels.npy", multi_hot([tags_of(s.label) for s in samples], manifest.classes)
        )
    else:
        index["label"] = [numbers[sample.label] for sample in samples]
    index["split"] = [sample.split for sample in samples]
    index["draw"] = [draw(sample.group or manifest.content_of(sample)) for sample in samples]
    files = [f"{name}.bin" for name in names]
    for file in files:
        try:
            os.link(pool / file, folder / file)
        except OSError:  # a file system without links
            shutil.copyfile(pool / file, folder / file)
    np.save(folder / "index.npy", index)
    write_json(folder / "ids.json", [sample.id for sample in samples])
    about = {"format": shards.FORMAT, "classes": manifest.classes, "files": files}
    write_json(folder / "shards.json", about | {"levels": manifest.levels})
