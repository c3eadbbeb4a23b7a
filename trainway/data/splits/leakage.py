"""Finding the samples that a model has trained on, so that no score counts them."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import groupby

from trainway.data.sources.listing import split_named_in
from trainway.data.splits.identity import Samples, recognise
from trainway.data.store.manifest import Manifest

MIN_COPIED_CHARACTERS = 200  # In running text, less is a heading or a common phrase.
DIGEST_BYTES = 8
MAX_CHANCE_EXCESS = 0.15  # of the share of rows with a twin, over that share within `train`


def find_seen(trained: Samples, scored: Samples, splits: Collection[str]) -> set[str]:
    """Return the ids of the samples in `splits` of `scored` that leak from `train` of `trained`.

    Those are the training samples, their copies, and the other members of their groups.
    """
    samples = scored.manifest.samples
    wanted = [number for number, sample in enumerate(samples) if sample.split in splits]
    if not trained.kind.has_samples:
        files = training_files(trained.manifest)
        return {samples[n].id for n in wanted if scored.manifest.files[samples[n].path] in files}
    train = {n for n, sample in enumerate(trained.manifest.samples) if sample.split == "train"}
    lookalikes = scored.kind.find_lookalikes(trained.traits, train, scored.traits)
    seen = {*_same_rows(trained, train, scored), *lookalikes}
    copies = set(_copies(trained, train, scored, wanted))
    groups = {trained.manifest.samples[number].group for number in train}
    if any(groups) and not scored.traits.lengths and scored.kind.samples_are_rows:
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
    """Find the leaked samples of a model of which only `digest_training_samples` is known."""
    known = _split_digests(digests)
    samples = scored.manifest.samples
    pairs = enumerate(zip(scored.features, scored.places, strict=True))
    seen = {number for number, keys in pairs if known.intersection(map(_digest, keys))}
    wanted = [number for number, sample in enumerate(samples) if sample.split in splits]
    return _with_their_groups(seen, set(), scored, wanted)


def common_share(one: bytes, other: bytes) -> float:
    """Return the share of the smaller of two results of `digest_training_samples` that both have."""
    first, second = _split_digests(one), _split_digests(other)
    return len(first & second) / max(1, min(len(first), len(second)))


def _split_digests(digests: bytes) -> set[bytes]:
    return {digests[n : n + DIGEST_BYTES] for n in range(0, len(digests), DIGEST_BYTES)}


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()[:DIGEST_BYTES]


def shares_unsplit_files(trained: Samples, scored: Manifest) -> bool:
    """Tell whether a script was given some of these files, with no names that show what it held out."""
    if trained.kind.has_samples or training_files(trained.manifest):
        return False
    used = {scored.files[sample.path] for sample in scored.samples} or set(scored.files.values())
    return any(
        file in used
        for name, file in trained.manifest.files.items()
        if split_named_in(name) == "train"
    )


def training_files(manifest: Manifest) -> set[object]:
    """Return those of a script's files whose names say that they are for training."""
    return {
        file
        for name, file in manifest.files.items()
        if "train" in name.casefold() and split_named_in(name) == "train"
    }


def _copies(trained: Samples, train: set[int], scored: Samples, wanted: list[int]) -> list[int]:
    counts = Counter(trained.features[number] for number in train)
    twins = [number for number in wanted if scored.features[number] in counts]
    if trained.kind.has_chance_twins and twins:
        # A fresh row has a twin in `train` about as often as a row of `train` has.
        by_chance = sum(count for count in counts.values() if count > 1) / len(train)
        is_coarse = trained.traits.is_coarse or len(counts) < len(train) / 10
        if is_coarse and len(twins) / len(wanted) <= by_chance + MAX_CHANCE_EXCESS:
            return []
    return twins


def _same_rows(trained: Samples, train: set[int], scored: Samples) -> Iterator[int]:
    """Yield the rows that are training rows by their place in a file, identifier or stable columns."""
    old, new = trained.manifest, scored.manifest
    if not trained.kind.samples_are_rows:
        return
    places = {trained.places[number] for number in train}
    yield from (number for number, place in enumerate(scored.places) if place in places)
    if old.digest == new.digest:
        identifiers = scored.traits.ids
        ids = (
            (identifiers.digests, identifiers.digests)
            if identifiers and not identifiers.start_afresh
            else None
        )
    else:
        found = recognise(trained, scored)
        ids = found.ids
        for number, other in found.pairs.items():
            if other in train and trained.features[other] != scored.features[number]:
                yield number
    if ids:
        known = {ids[0][number] for number in train} - {""}
        yield from (number for number, digest in enumerate(ids[1]) if digest in known)


def _long_passages(seen: set[int], scored: Samples, wanted: list[int]) -> Iterator[int]:
    for is_seen, run in groupby(wanted, seen.__contains__):
        numbers = list(run)
        length = sum(scored.traits.lengths[number] for number in numbers)
        if is_seen and (length >= MIN_COPIED_CHARACTERS or len(numbers) == len(wanted)):
            yield from numbers
