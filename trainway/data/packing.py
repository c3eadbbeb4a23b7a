"""Packing a version's pictures into shards. They are a cache, outside the version's digest."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from trainway.data import idx, shards
from trainway.data.manifest import Manifest, Sample
from trainway.data.splits import draw
from trainway.data.store import Store
from trainway.files import building, digest_of, write_json
from trainway.inference.image import decode
from trainway.parallel import in_threads
from trainway.progress import Progress, silent

SAMPLES_PER_SHARD = 4096


def pack(
    store: Store, digest: str, splits: Sequence[str], side: int | None, progress: Progress = silent
) -> Path:
    """Shards of these splits: decoded, with the shorter side at most `side`; or, without a
    `side`, as the original files."""
    folder = (
        store.home / "cache" / f"shards-{digest_of([shards.FORMAT, digest, splits, side])[:32]}"
    )
    with store.home.lock(folder.name):
        if not folder.exists():
            manifest = store.manifest(digest)
            samples = [sample for sample in manifest.samples if sample.split in splits]
            with building(folder) as scratch:
                _write(scratch, store, manifest, samples, side, progress)
    return folder


def _write(
    folder: Path,
    store: Store,
    manifest: Manifest,
    samples: list[Sample],
    side: int | None,
    progress: Progress,
) -> None:
    @cache
    def rows_of(path: str) -> np.ndarray:
        return idx.read(store.path_of(manifest.files[path]), path, 3)

    def content_of(sample: Sample) -> np.ndarray:
        if sample.row is not None:
            return rows_of(sample.path)[sample.row, :, :, None]
        original = store.path_of(manifest.files[sample.path]).read_bytes()
        return _shrunk(decode(original), side) if side else np.frombuffer(original, np.uint8)

    numbers = {label: number for number, label in enumerate(manifest.classes)}
    index = np.zeros(len(samples), shards.INDEX)
    spread = in_threads if samples[0].row is None else map  # rows need no decoding
    contents = enumerate(zip(samples, spread(content_of, samples), strict=True))
    for shard in range(-(-len(samples) // SAMPLES_PER_SHARD)):
        with (folder / shards.shard_name(shard)).open("wb") as file:
            for number, (sample, content) in islice(contents, SAMPLES_PER_SHARD):
                shape = content.shape if content.ndim == 3 else (0, 0, 0)
                labelled = numbers[sample.label], sample.split, draw(manifest.content_of(sample))
                index[number] = (shard, file.tell(), content.size, shape, *labelled)
                file.write(content.tobytes())
                progress("Packing pictures", number + 1, len(samples))
    np.save(folder / "index.npy", index)
    write_json(folder / "ids.json", [sample.id for sample in samples])
    write_json(folder / "shards.json", {"format": shards.FORMAT, "classes": manifest.classes})


def _shrunk(image: Image.Image, side: int) -> np.ndarray:
    scale = side / min(image.size)
    if scale < 1:
        size = round(image.width * scale), round(image.height * scale)
        image = image.resize(size, Image.Resampling.BICUBIC)
    return np.asarray(image)
