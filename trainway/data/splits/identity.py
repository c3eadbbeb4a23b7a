"""Recognising a sample in another version of its dataset, however the export has changed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from pydantic import ValidationError

from trainway.core.errors import BadInput, DamagedFile
from trainway.core.files import check_format, read_json, write_atomically
from trainway.data.formats.table import key_of
from trainway.data.kind import DataKind, PathOf
from trainway.data.splits.traits import FORMAT, Identifiers, Traits, find_traits
from trainway.data.store.manifest import Manifest
from trainway.data.store.versions import Store

MIN_PAIRS = 20  # Fewer rows could agree by chance.
MAX_FIRST_COLUMNS = 8
MAX_ROWS_SORTED = 30_000_000
VERSIONS_READ = 2  # of the newest, whose files are read again to recognise rows

Pairs = dict[int, int]  # from a sample's index in the new version to its index in the old one


@dataclass(frozen=True)
class Samples:
    """A version's samples with their traits. Without `path_of`, its files are not read."""

    kind: DataKind
    manifest: Manifest
    traits: Traits
    path_of: PathOf | None = None

    @cached_property
    def contents(self) -> list[str]:
        return [self.manifest.content_of(sample) for sample in self.manifest.samples]

    @cached_property
    def places(self) -> list[str]:
        """Each sample's file, by its content, and its row there."""
        files = self.manifest.files
        return [f"{files[one.path].sha256}#{one.row}" for one in self.manifest.samples]

    @cached_property
    def features(self) -> list[str]:
        """Each sample's content digest, which equal rows of a table share."""
        if not self.kind.has_chance_twins:
            return self.contents
        return [content.partition("-")[0] for content in self.contents]


def write_traits(store: Store, digest: str, traits: Traits) -> None:
    """Write a version's traits beside its manifest."""
    write_atomically(store.path_of_traits(digest), traits.model_dump_json(), durable=False)


def load_samples(
    store: Store, kind: DataKind, manifest: Manifest, read_files: bool = True
) -> Samples:
    """Load a stored version's traits. Those that it lacks are found in its files, if they are here."""
    digest, path_of = manifest.digest, None
    can_read = kind.samples_are_rows and manifest.kind == kind.name
    if read_files and can_read and store.has_bytes_of(digest):
        with suppress(BadInput):  # It was registered in place, and has changed there.
            store.require_unchanged(digest)
            path_of = store.paths(digest)
    path = store.path_of_traits(digest)
    try:
        stored = check_format(read_json(path), FORMAT, path)
        return Samples(kind, manifest, Traits.model_validate(stored), path_of)
    except (FileNotFoundError, DamagedFile, ValidationError):
        path.unlink(missing_ok=True)  # so that registering the source restores it
    if path_of:
        with suppress(BadInput):  # An earlier release read the file in another way.
            traits = find_traits(
                kind, manifest, kind.read_metadata(manifest, path_of, None), path_of
            )
            write_traits(store, digest, traits)
            return Samples(kind, manifest, traits, path_of)
    return Samples(kind, manifest, Traits())


def earlier_versions(
    store: Store, kind: DataKind, name: str, warnings: list[str]
) -> Iterator[Samples]:
    """Yield the dataset's versions, the newest first, but for those that a later one holds whole."""
    contained: set[str] = set()
    for number, manifest in enumerate(store.manifests_ever(name, warnings, contained)):
        yield (samples := load_samples(store, kind, manifest, read_files=number < VERSIONS_READ))
        contained.update(samples.traits.contains)


@dataclass(frozen=True)
class Recognised:
    """The samples of a new version that an old one has too.

    Attributes:
        pairs: Those that are certainly the same.
        likely: Those, and the rows with the same identifier where nothing shows whether that is
            only a row number.
        ids: The old and the new identifiers, if they are known to identify.
    """

    pairs: Pairs
    likely: Pairs
    ids: tuple[list[str], list[str]] | None = None


def recognise(old: Samples, new: Samples) -> Recognised:
    """Pair samples by their identifier, their content, or the columns that have stayed the same."""
    by_content = _pairs_by(old.contents, new.contents)
    # Equal rows are told apart only by their order, which shows nothing about the identifiers.
    telling = _pairs_by(_without_repeats(old.features), _without_repeats(new.features))
    ids = _shared_ids(old, new)
    by_id = _pairs_by(ids[0].digests, ids[1].digests) if ids else {}
    are_keys = bool(ids and not ids[1].may_be_positions)
    by_columns = {} if are_keys and by_id else _pairs_by_stable_columns(old, new, by_content)
    telling = telling | by_columns
    agreeing = sum(by_id.get(number) == other for number, other in telling.items())
    if not ids or (not are_keys and agreeing < len(telling) / 2):
        return Recognised(by_content | by_columns, by_content | by_columns)
    likely = by_content | by_columns | by_id
    if are_keys or agreeing >= min(MIN_PAIRS, len(by_id)):
        return Recognised(likely, likely, (ids[0].digests, ids[1].digests))
    return Recognised(by_content | by_columns, likely)


def inherit_splits(new: Samples, earlier: Iterable[Samples]) -> list[str | None]:
    """Return the split that each sample had in the newest of the `earlier` versions that has it.

    A sample is found again also when it was moved, renamed, relabelled or edited. Otherwise a
    champion would be scored on what it trained on. A new member of a group gets the group's split.
    The versions that it holds whole are noted in its traits.
    """
    samples = new.manifest.samples
    by_sample: dict[int, str] = {}
    by_group: dict[str, str] = {}
    by_place: dict[str, str] = {}
    for old in earlier:
        old_splits = ["train" if one.split == "train" else "val" for one in old.manifest.samples]
        pairs = recognise(old, new).likely
        by_sample = {number: old_splits[other] for number, other in pairs.items()} | by_sample
        found = set(pairs.values())
        if len(found) == len(old_splits):
            new.traits.contains += [old.manifest.digest, *old.traits.contains]
        groups: dict[str, str] = {}
        for number, (sample, split) in enumerate(
            zip(old.manifest.samples, old_splits, strict=True)
        ):
            if sample.group and groups.get(sample.group) != "train":
                groups[sample.group] = split
            # A row that has gone from its line, and is nowhere else, may have been edited.
            if not sample.content or number not in found:
                by_place.setdefault(sample.id, split)
        by_group = groups | by_group
        if len(by_sample) == len(samples):
            break
    new.traits.contains = sorted(set(new.traits.contains))
    if not (by_group or by_sample or by_place):
        return [None] * len(samples)
    return [
        by_group.get(sample.group)
        or by_sample.get(number)
        or (None if sample.group else by_place.get(sample.id))
        for number, sample in enumerate(samples)
    ]


def _pairs_by(old: Sequence[object], new: Sequence[object]) -> Pairs:
    places = {key: number for number, key in reversed(list(enumerate(old))) if key}
    return {number: places[key] for number, key in enumerate(new) if key in places}


def _without_repeats(keys: Sequence[str]) -> list[str]:
    counts = Counter(keys)
    return [key if counts[key] == 1 else "" for key in keys]


def _shared_ids(old: Samples, new: Samples) -> tuple[Identifiers, Identifiers] | None:
    """Return both versions' identifiers. The old one's are read again if `data.id` has changed."""
    before, after = old.traits.ids, new.traits.ids
    if not after:
        return None
    if before and key_of(before.column) == key_of(after.column):
        return before, after
    if old.path_of:
        with suppress(BadInput):  # It lacks that column.
            metadata = old.kind.read_metadata(old.manifest, old.path_of, after.column)
            again = find_traits(old.kind, old.manifest, metadata, old.path_of, after.column).ids
            return (again, after) if again else None
    return None


def _pairs_by_stable_columns(old: Samples, new: Samples, paired: Pairs) -> Pairs:
    """Pair the remaining rows of two tables by the columns in which they have not changed."""
    rows = [
        np.setdiff1d(np.arange(len(version.contents)), list(known))
        for version, known in ((old, paired.values()), (new, paired))
    ]
    if (
        not (old.kind is new.kind and old.path_of and new.path_of)
        or min(map(len, rows)) < MIN_PAIRS
    ):
        return {}
    before = old.kind.hash_columns(old.manifest, old.path_of)
    after = new.kind.hash_columns(new.manifest, new.path_of)
    shared = {
        name: np.concatenate([before[name][rows[0]], after[name][rows[1]]])
        for name in after
        if name in before
    }
    if not shared:
        return {}
    count, features = len(rows[0]), [shared[name] for name in shared if name]
    choices = [_stable_key(list(shared.values()), count)]
    if features and set(before) != set(after):  # A column was added or removed.
        choices.append(_combined(features))
    found = max(
        (_unique_pairs(key, count) for key in choices if key is not None), key=len, default={}
    )
    if len(found) < MIN_PAIRS:
        found = _pairs_of_a_window(list(shared.values()), count)
    if len(found) < MIN_PAIRS:
        return {}
    return {int(rows[1][number]): int(rows[0][other]) for number, other in found.items()}


def _stable_key(columns: list[np.ndarray], count: int) -> np.ndarray | None:
    """Combine as many columns as still pair most rows. The first `count` rows are the old ones."""
    columns = sorted(columns, key=lambda column: -len(np.unique(column)))
    enough = 0.7 * min(count, len(columns[0]) - count)
    for first in columns[:MAX_FIRST_COLUMNS]:
        key, used = _combined([first]), 1
        for column in columns:
            shared, longer = _overlap(key, count), _combined([key, column])
            if shared < enough:
                break
            if column is not first and _overlap(longer, count) >= 0.9 * shared:
                key, used = longer, used + 1
        if used > len(columns) / 2 and len(_unique_pairs(key, count)) >= enough:
            return key
    return None


def _pairs_of_a_window(columns: list[np.ndarray], count: int) -> Pairs:
    """Pair the few rows that two tables share but for one or two columns, if that is no chance."""
    weights = 2 * np.random.default_rng(0).integers(2**62, size=len(columns)) + 1
    hashes = [column * weight for column, weight in zip(columns, weights, strict=True)]
    whole, best = sum(hashes), Pairs()
    for moved in (1, 2):
        if math.comb(len(columns), moved) * len(columns[0]) > MAX_ROWS_SORTED:
            continue
        for left_out in combinations(hashes, moved):
            key = _combined([np.asarray(whole - sum(left_out))])
            before = _counts(key, count)[0]
            by_chance = before @ (before - 1) * (len(key) - count) / count
            if 2 * moved < len(columns) and _overlap(key, count) > max(len(best), 10 * by_chance):
                best = max(best, _unique_pairs(key, count), key=len)
    return best


def _combined(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Number the rows, so that those with equal values in these columns get the same number."""
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        key = np.unique(
            key * len(key) + np.unique(column, return_inverse=True)[1], return_inverse=True
        )[1]
    return key


def _counts(key: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.bincount(key[:count], minlength=len(key)), np.bincount(
        key[count:], minlength=len(key)
    )


def _overlap(key: np.ndarray, count: int) -> int:
    return int(np.minimum(*_counts(key, count)).sum())


def _unique_pairs(key: np.ndarray, count: int) -> Pairs:
    before, after = _counts(key, count)
    unique = np.where((before == 1) & (after == 1), np.arange(len(key)) + 1, 0)[key].tolist()
    return _pairs_by(unique[:count], unique[count:])
