"""Assigning files and samples to splits."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from trainway.core.errors import BadInput, suggest
from trainway.data.formats.table_files import is_secondary
from trainway.data.kind import DataKind
from trainway.data.questions import ask
from trainway.data.sources.listing import is_about_the_data, split_named_in, split_of_folder
from trainway.data.splits.disjoint_set import DisjointSet
from trainway.data.store.manifest import Manifest
from trainway.data.store.samples import CHUNK, Coded, Sample, SampleTable, may_repeat
from trainway.spec.model import Data

if TYPE_CHECKING:
    from trainway.data.store.context import IngestContext


def draw(content: str) -> int:
    """Return a sample's fixed place in a random order."""
    return int.from_bytes(hashlib.sha256(content.encode()).digest()[:7], "big")


def draw_each(contents: np.ndarray) -> np.ndarray:
    """Return the `draw` of each of some contents, which are bytes."""
    draws = np.empty(len(contents), np.int64)
    for start in range(0, len(contents), CHUNK):
        digests = [hashlib.sha256(one).digest() for one in contents[start : start + CHUNK].tolist()]
        draws[start : start + CHUNK] = np.frombuffer(b"".join(digests), ">u8")[::4] >> 8
    return draws


def assign_files(
    names: Iterable[str], suffixes: tuple[str, ...], context: IngestContext
) -> dict[str, str]:
    """Assign each usable file of texts or rows to a split, by `data.splits` or else by its name.

    Raises:
        BadInput: If a pattern matches nothing or overlaps another, or no file has one of
            `suffixes`.
        Question: If the names leave open which files are for training.
    """
    names = list(names)
    found: dict[str, str] = {}
    for split, pattern in context.data.splits.items():
        matches = [name for name in names if name == pattern or fnmatch(name, pattern)]
        if not matches or set(matches) & set(found):
            problem = "a file of another split" if matches else "no file of the source"
            raise BadInput(
                f"data.splits.{split} = {pattern} matches {problem}.",
                suggest(pattern, names),
                code="split.bad_file_pattern",
            )
        found |= dict.fromkeys(matches, str(split))
    if found:
        return dict(sorted(found.items()))
    found = _by_name([name for name in names if name.lower().endswith(suffixes)])
    if not found:
        raise BadInput(
            f"The source holds no file that ends in {', '.join(suffixes)}.",
            code="source.no_usable_files",
        )
    if "train" in found.values():
        return _confirm_held_out(found, context)
    return found if context.held_out else _choose_training_files(found, context.data)


def _confirm_held_out(found: dict[str, str], context: IngestContext) -> dict[str, str]:
    """Ask about a name like `blood_test_results.csv`, where no file is named for training."""
    if any("train" in name.lower() for name in found):
        return found
    trained = {_other_words(name) for name, split in found.items() if split == "train"}
    for name in (name for name, split in found.items() if split != "train"):
        # As in test/a.txt and wiki.test.raw, or in iris_test.csv beside iris.csv.
        is_clear = (
            any(map(split_of_folder, re.split("[/.]", name))) or _other_words(name) in trained
        )
        if is_clear and "file_names" not in context.data.read_as:
            continue
        cause = f"{name} is named like a {found[name]} file, but no file is named for training."
        choices = {"splits": "such files are held out", "ignore": "their names mean no split"}
        if ask(context.data, "file_names", cause, choices, code="split.ambiguous_name") == "ignore":
            return dict.fromkeys(found, "train")
    return found


def _other_words(name: str) -> tuple[str, ...]:
    return tuple(word for word in re.findall("[a-z]+", name.lower()) if not split_of_folder(word))


def _choose_training_files(found: dict[str, str], data: Data) -> dict[str, str]:
    """Ask what to train on where all files are named as held out, unless there is only one."""
    choices = {"all": "all files are to be split afresh"}
    if {"val", "test"} <= set(found.values()):
        choices = {
            "val": "the val files are to be trained on, and the test files held out"
        } | choices
    cause = f"The source has no training file, but only {', '.join(list(found)[:5])}."
    if (
        len(found) > 1
        and ask(data, "train_on", cause, choices, code="split.no_training_file") == "val"
    ):
        return {name: "train" if split == "val" else split for name, split in found.items()}
    return dict.fromkeys(found, "train")


def _by_name(names: list[str]) -> dict[str, str]:
    """Assign files to splits by their names.

    Beside other files, a workbook or JSON file counts only if it is named for a missing split.
    """
    splits = {name: split_named_in(name) for name in names if not is_about_the_data(name)}
    covered = {split for name, split in splits.items() if not is_secondary(name)}

    def is_needed(name: str) -> bool:
        return split_of_folder(PurePosixPath(name).stem) not in (None, *covered)

    return {
        name: split
        for name, split in splits.items()
        if not covered or not is_secondary(name) or is_needed(name)
    }


def assign(
    kind: DataKind,
    manifest: Manifest,
    inherited: Sequence[str | None],
    fraction: float,
    near_duplicates: Mapping[str, str] | None = None,
) -> SampleTable:
    """Put each sample in `train` or `val`.

    Samples keep their `inherited` splits, and new ones fill each class's quota in hash order.
    The members of a group stay together, and so do identical samples, but for the rows or texts of
    different groups. A group that was in both
    splits, before it was known as one, is placed anew. `near_duplicates` maps a sample's id to the
    content that it must stay with.
    """
    table, near_duplicates = manifest.table, near_duplicates or {}
    # Only classes are shared out evenly. Most combinations of tags are too rare for that.
    is_stratified = manifest.classes and not manifest.has_tags
    classes = table.labels.codes if is_stratified else np.zeros(len(table), np.uint8)
    is_linked = ~table.groups.is_in([""]) | table.has_id_in(near_duplicates)
    is_linked |= may_repeat(manifest.contents, set(near_duplicates.values()))
    splits = Coded.of([split or "" for split in inherited])
    is_held_out, is_free = splits.is_in(["val"]), splits.is_in([""]) & ~is_linked
    linked = np.flatnonzero(is_linked)
    units = _link(kind, manifest, table[linked], splits.take(linked), near_duplicates)
    is_held_out[linked] = units.is_held_out
    # A unit goes by its index in `order`: first those of linked samples, and then the single ones.
    singles, members = np.flatnonzero(is_free), [linked[one] for one in units.free.values()]
    draws = np.concatenate(
        [
            # No model has seen those that were not divided, so they come first.
            np.array([(key in units.divided) << 56 | draw(key) for key in units.free], np.int64),
            draw_each(manifest.contents)[singles],
        ]
    )
    order = np.argsort(draws, kind="stable")
    del draws

    sizes = np.bincount(classes).tolist()
    held = np.bincount(classes[is_held_out], minlength=len(sizes)).tolist()
    pairs = list(zip(sizes, held, strict=True))
    room = [min(max(1, round(size * fraction)), size - 1) - count for size, count in pairs]
    spare = [size - 1 - count for size, count in pairs]  # each class keeps one for training
    # Groups may all be larger than the quota. Then the first that can be spared goes.
    for ignore_quota in (False, True):
        for start in range(0, len(order), CHUNK):
            if is_held_out.any() if ignore_quota else max(room) <= 0:
                break
            for unit in order[start : start + CHUNK].tolist():
                if unit < len(members):
                    numbers = members[unit]
                    wanted = list(Counter(classes[numbers].tolist()).items())
                    nearer = sum(abs(room[c] - n) - abs(room[c]) for c, n in wanted) < 0
                else:
                    numbers = singles[unit - len(members)]
                    wanted, nearer = [(c := int(classes[numbers]), 1)], room[c] > 0
                if (nearer or ignore_quota) and all(n <= spare[c] for c, n in wanted):
                    is_held_out[numbers] = True
                    for c, n in wanted:
                        room[c], spare[c] = room[c] - n, spare[c] - n
                    if ignore_quota:
                        break
    return table.holding_out(is_held_out)


class Units(NamedTuple):
    """The sets of samples that stay together.

    Attributes:
        is_held_out: For each sample, whether it or its unit already is.
        free: By key, the samples of the units that have no split yet.
        divided: The keys of those that were in both splits.
    """

    is_held_out: list[bool]
    free: dict[str, list[int]]
    divided: set[str]


def _link(
    kind: DataKind,
    manifest: Manifest,
    samples: list[Sample],
    inherited: list[str],
    near_duplicates: Mapping[str, str],
) -> Units:
    """Join the samples that share a group or a content."""
    contents = [manifest.content_of(sample) for sample in samples]
    if kind.samples_are_rows:  # Rows that are equal by chance would chain all groups into one.
        contents = [content + one.group for content, one in zip(contents, samples, strict=True)]
        alone = {sample.id for sample in samples if not sample.group}
        near_duplicates = {id: first for id, first in near_duplicates.items() if id in alone}
    split_of: dict[str, str] = {}
    sets: DisjointSet[str] = DisjointSet()
    for sample, content, split in zip(samples, contents, inherited, strict=True):
        if split and split_of.get(content) != "train":
            split_of[content] = split
        if sample.group:
            sets.join(content, _key(sample.group))
        if sample.id in near_duplicates:
            sets.join(content, near_duplicates[sample.id])
    units: dict[str, list[int]] = {}
    for number, content in enumerate(contents):
        units.setdefault(sets.first(content), []).append(number)
    divided = set()
    for key, numbers in units.items():
        group_splits = {
            (samples[n].group, split_of.get(contents[n])) for n in numbers if samples[n].group
        }
        if any(
            group_split == "val" and (group, "train") in group_splits
            for group, group_split in group_splits
        ):
            divided.add(key)
            for number in numbers:
                split_of.pop(contents[number], None)

    free = {}
    for key, numbers in units.items():
        known = {split_of.get(contents[number]) for number in numbers}
        if known == {None}:
            free[key] = numbers
        elif "train" not in known:
            split_of |= {contents[number]: "val" for number in numbers}
    return Units([split_of.get(content) == "val" for content in contents], free, divided)


def split_by_time(samples: SampleTable, times: np.ndarray, fraction: float) -> SampleTable:
    """Hold out the latest samples. Those of one moment stay together."""
    ordered = np.sort(times)
    if ordered[0] == ordered[-1]:
        raise BadInput(
            "All rows have the same data.time, so none is later than the others.",
            code="split.constant_time",
        )
    first_held = ordered[-max(1, round(len(times) * fraction))]
    if first_held == ordered[0]:
        first_held = ordered[ordered > first_held][0]
    return samples.holding_out(times >= first_held)


def _key(group: str) -> str:
    return f" {group}"  # sorts before any digest, and so names its unit
