"""Finding the samples that a model has trained on, so that no score counts them."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import groupby

import numpy as np

from trainway.data.sources.listing import split_named_in
from trainway.data.splits.identity import Samples, recognise
from trainway.data.store.manifest import Manifest
from trainway.recipes.image.data import near_duplicates
from trainway.recipes.image.data.image_files import has_image_suffix

MIN_COPIED_CHARACTERS = 200  # In running text, less is a heading or a common phrase.
DIGEST_BYTES = 8
MAX_CHANCE_EXCESS = 0.15  # of the share of rows with a twin, over that share within `train`


def find_seen(trained: Samples, scored: Samples, splits: Collection[str]) -> set[str]:
    """Return the ids of the samples in `splits` of `scored` that `train` of `trained` gives away.

    Those are its own samples, their copies, and the other members of their groups.
    """
    samples = scored.manifest.samples
    wanted = [number for number, sample in enumerate(samples) if sample.split in splits]
    if trained.manifest.kind == "files":
        files = _training_files(trained.manifest)
        return {samples[n].id for n in wanted if scored.manifest.files[samples[n].path] in files}
    train = {n for n, sample in enumerate(trained.manifest.samples) if sample.split == "train"}
    seen = {*_same_rows(trained, train, scored), *_lookalikes(trained, train, scored)}
    copies = set(_copies(trained, train, scored, wanted))
    groups = {trained.manifest.samples[number].group for number in train}
    if any(groups) and not scored.traits.lengths and scored.manifest.kind != "images":
        # Two people may write the same words, and are still two.
        return {samples[n].id for n in copies} | _with_their_groups(seen, groups, scored, wanted)
    return _with_their_groups(seen | copies, groups, scored, wanted)


def _with_their_groups(
    seen: set[int], groups: set[str], scored: Samples, wanted: list[int]
) -> set[str]:
    samples = scored.manifest.samples
    if scored.traits.lengths:
        seen = set(_long_passages(seen, scored, wanted))
    groups = (groups | {samples[number].group for number in seen}) - {""}
    return {samples[n].id for n in wanted if n in seen or samples[n].group in groups}


def digest_training_samples(trained: Samples) -> bytes:
    """Return short digests of the training samples, by which other homes recognise exact copies."""
    keys = trained.places if trained.traits.is_coarse else trained.features
    pairs = zip(keys, trained.manifest.samples, strict=True)
    return b"".join(sorted({_digest(key) for key, sample in pairs if sample.split == "train"}))


def find_seen_by_digests(digests: bytes, scored: Samples, splits: Collection[str]) -> set[str]:
    """Do what `find_seen` does, for a model of which only `digest_training_samples` is known."""
    known = {digests[n : n + DIGEST_BYTES] for n in range(0, len(digests), DIGEST_BYTES)}
    samples = scored.manifest.samples
    pairs = enumerate(zip(scored.features, scored.places, strict=True))
    seen = {number for number, keys in pairs if known.intersection(map(_digest, keys))}
    wanted = [number for number, sample in enumerate(samples) if sample.split in splits]
    return _with_their_groups(seen, set(), scored, wanted)


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()[:DIGEST_BYTES]


def count_copied_files(manifest: Manifest) -> tuple[int, int]:
    """Count a script's held-out files that are among its training files too, and all held-out files."""
    trained = _training_files(manifest)
    held_out = [
        file
        for name, file in manifest.files.items()
        # Small files of labels are often equal.
        if split_named_in(name) != "train" and (has_image_suffix(name) or file.size > 1000)
    ]
    return sum(file in trained for file in held_out), len(held_out)


def shares_unsplit_files(trained: Manifest, scored: Manifest) -> bool:
    """Tell whether a script was given some of these files, with no names that show what it held out."""
    if trained.kind != "files" or _training_files(trained):
        return False
    used = {scored.files[sample.path] for sample in scored.samples} or set(scored.files.values())
    return any(
        file in used for name, file in trained.files.items() if split_named_in(name) == "train"
    )


def _training_files(manifest: Manifest) -> set[object]:
    """Return those of a script's files whose names say that they are for training."""
    return {
        file
        for name, file in manifest.files.items()
        if "train" in name.casefold() and split_named_in(name) == "train"
    }


def _copies(trained: Samples, train: set[int], scored: Samples, wanted: list[int]) -> list[int]:
    counts = Counter(trained.features[number] for number in train)
    twins = [number for number in wanted if scored.features[number] in counts]
    if trained.manifest.kind == "table" and twins:
        # A fresh row has a twin in `train` about as often as a row of `train` has.
        by_chance = sum(count for count in counts.values() if count > 1) / len(train)
        is_coarse = trained.traits.is_coarse or len(counts) < len(train) / 10
        if is_coarse and len(twins) / len(wanted) <= by_chance + MAX_CHANCE_EXCESS:
            return []
    return twins


def _same_rows(trained: Samples, train: set[int], scored: Samples) -> Iterator[int]:
    """Yield the rows that are training rows by their place in a file, identifier or stable columns."""
    old, new = trained.manifest, scored.manifest
    if old.kind == "images":
        return
    places = {trained.places[number] for number in train}
    yield from (number for number, place in enumerate(scored.places) if place in places)
    if old.digest == new.digest:
        own = scored.traits.ids
        ids = (own.digests, own.digests) if own and not own.start_afresh else None
    else:
        found = recognise(trained, scored)
        ids = found.ids
        for number, other in found.pairs.items():
            if other in train and trained.features[other] != scored.features[number]:
                yield number
    if ids:
        known = {ids[0][number] for number in train} - {""}
        yield from (number for number, digest in enumerate(ids[1]) if digest in known)


def _lookalikes(trained: Samples, train: set[int], scored: Samples) -> list[int]:
    """Return the images that are training images saved again, converted or resized."""
    if not (trained.traits.thumbnails and scored.traits.thumbnails):
        return []
    order = sorted(train)
    parts = zip(trained.traits.images(), scored.traits.images(), strict=True)
    firsts = near_duplicates.copies(*(np.concatenate([old[order], new]) for old, new in parts))
    trained_on = {first for number, first in firsts.items() if number < len(order)}
    return [
        number - len(order)
        for number, first in firsts.items()
        if number >= len(order) and first in trained_on
    ]


def _long_passages(seen: set[int], scored: Samples, wanted: list[int]) -> Iterator[int]:
    for is_seen, run in groupby(wanted, seen.__contains__):
        numbers = list(run)
        length = sum(scored.traits.lengths[number] for number in numbers)
        if is_seen and (length >= MIN_COPIED_CHARACTERS or len(numbers) == len(wanted)):
            yield from numbers
