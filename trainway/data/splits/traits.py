"""What identifies a version's samples, and the slices that they fall into.

Traits lie beside the manifest, outside its digest, so finding more of them makes no new version.
"""

from __future__ import annotations

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from trainway.core.errors import BadInput, suggest
from trainway.data.formats import cells, columns
from trainway.data.formats.table import key_of
from trainway.data.kind import DataKind, PathOf
from trainway.data.splits.groups import may_name_groups
from trainway.data.splits.metadata import Column, Metadata
from trainway.data.splits.split_columns import has_usual_name
from trainway.data.store.manifest import Manifest

FORMAT = 1
MAX_SLICES = 100  # of a column, which are its commonest values
MIN_SLICE = 10  # samples
MAX_NUMBERED_SLICES = 10  # A column of more numbers is a quantity, and is sliced only on request.
MISSING = "(missing)"


class Identifiers(BaseModel):
    """A digest of each sample's identifier, or "" where it has none."""

    column: str
    digests: list[str]
    may_be_positions: bool  # They count up, as a row number does that each export makes anew.
    start_afresh: bool = False  # They do so in each of several files.


class Slicing(BaseModel):
    """The slices of one column."""

    values: list[str]
    packed: str  # `codes` as a byte each, in base 64
    is_default: bool  # for `gate.slices: auto`

    @cached_property
    def codes(self) -> np.ndarray:
        """Each sample's index in `values`, or -1."""
        return np.frombuffer(base64.b64decode(self.packed), np.int8)


class Traits(BaseModel):
    """The identifiers, slices and other traits by which a version's samples are recognised.

    Each list follows the order of the manifest's samples.
    """

    format: int = FORMAT
    ids: Identifiers | None = None
    slicings: dict[str, Slicing] = {}
    contains: list[str] = []  # the digests of earlier versions whose every sample this one has
    is_coarse: bool = False  # The table has so few combinations that rows are equal by chance.
    lengths: list[int] = []  # of the passages of running text
    image_sizes: str = ""  # these two as base 64, by which copies of an image are recognised
    thumbnails: str = ""
    sketches: str = ""  # of their targets, if they have any beyond a label


def find_traits(
    kind: DataKind,
    manifest: Manifest,
    metadata: Metadata,
    path_of: PathOf,
    id_column: str | None = None,
) -> Traits:
    """Derive the traits from the samples' metadata. `id_column` is the value of `data.id`.

    Raises:
        BadInput: If that column is missing, or does not tell the rows apart.
    """
    slicings = {name: _slicing(name, column, manifest) for name, column in metadata.items()}
    traits = Traits(
        ids=_identifiers(manifest, metadata, id_column) if kind.samples_are_rows else None,
        slicings={name: slicing for name, slicing in slicings.items() if slicing},
    )
    return kind.complete_traits(traits, manifest, metadata, path_of)


def _identifiers(manifest: Manifest, metadata: Metadata, chosen: str | None) -> Identifiers | None:
    if chosen:
        names = [name for name in metadata if key_of(name) == key_of(chosen)]
        if not names:
            raise BadInput(
                f"data.id is {chosen}, which is no column.",
                suggest(chosen, metadata),
                code="table.no_such_column",
            )
    else:
        names = [name for name in metadata if columns.is_named_as_identifier(name)]
        # A key such as `customer_id` outlasts a bare `id` or `index`.
        names.sort(key=lambda name: (columns.is_row_number(name), not columns.id_column([name])))
    for name in names:
        keys = metadata[name].keys()
        present = [(s.path, key) for s, key in zip(manifest.samples, keys, strict=True) if key]
        if len(set(present)) >= columns.NEARLY_ALL * max(len(present), len(keys) / 2):
            digests = [key and hashlib.sha256(ascii(key).encode()).hexdigest()[:16] for key in keys]
            counts_up = not chosen and _count_up(filter(None, keys))
            lowest: dict[str, tuple[int, str]] = {}
            if counts_up:
                for path, key in present:
                    lowest[path] = min(lowest.get(path, (len(key), key)), (len(key), key))
            afresh = len(set(lowest.values())) < len(lowest)
            return Identifiers(
                column=name, digests=digests, may_be_positions=counts_up, start_afresh=afresh
            )
    if chosen:
        raise BadInput(
            f"data.id is {chosen}, whose values repeat or are missing in many rows.",
            f"If several rows belong to one {chosen}, set data.group={chosen} instead.",
            code="table.id_not_unique",
        )
    return None


def _count_up(keys: Iterable[str]) -> bool:
    matches = [re.fullmatch(r"\D*(\d{1,18})\D*", key) for key in set(keys)]
    numbers = [int(match[1]) for match in matches if match]
    return len(numbers) == len(matches) and max(numbers) - min(numbers) < 2 * len(numbers)


def _slicing(name: str, column: Column, manifest: Manifest) -> Slicing | None:
    sizes = np.bincount(column.codes)
    if sizes[1:].max(initial=0) < MIN_SLICE and len(sizes) > MAX_SLICES:
        return None
    keys = column.keyed()
    sizes = np.bincount(keys.codes, minlength=len(keys.values))
    counts = +Counter(dict(zip(keys.values, sizes.tolist(), strict=True)))
    kinds = {
        key_of(feature): kind for feature, kind in manifest.columns.get("features", {}).items()
    }
    kind = kinds.get(key_of(name))
    are_numbers = all(cells.parse_number(key, ".") is not None for key in list(counts)[:50] if key)
    is_quantity = kind != "category" and are_numbers and len(counts) > MAX_NUMBERED_SLICES
    is_prose = kind == "text" or max(map(len, counts)) > 100
    if is_prose or (is_quantity and len(counts) > MAX_SLICES):
        return None
    commonest = [key for key, count in counts.most_common(MAX_SLICES) if count >= MIN_SLICE]
    codes = {key: code for code, key in enumerate(sorted(commonest))}
    spellings = {cells.tidy(cell).casefold(): cells.tidy(cell) for cell in reversed(column.values)}
    is_bookkeeping = has_usual_name(name) or (kind is None and may_name_groups(name))
    is_default = not (is_quantity or is_bookkeeping or kind == "date" or len(counts) < 2)
    numbers = np.array([codes.get(key, -1) for key in keys.values], np.int8)
    return Slicing(
        values=[spellings.get(key, key) or MISSING for key in codes],
        packed=base64.b64encode(numbers[keys.codes].tobytes()).decode(),
        is_default=is_default
        and (kind is not None or not _restates_label(column.keys(), manifest)),
    )


def _restates_label(keys: Sequence[str], manifest: Manifest) -> bool:
    """Tell whether a column holds the classes, under their names or under others."""
    if not manifest.classes:
        return False
    pairs = set(zip(keys, (sample.label for sample in manifest.samples), strict=True))
    is_renaming = len(pairs) == len(set(keys)) == len(manifest.classes)
    return is_renaming or set(keys) <= {name.casefold() for name in manifest.classes}
