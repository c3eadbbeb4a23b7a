"""Assigning files and samples to splits."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from trainway.core.errors import BadInput, suggest
from trainway.data.formats.table_files import is_secondary
from trainway.data.kind import DataKind
from trainway.data.questions import ask
from trainway.data.sources.listing import is_about_the_data, split_named_in, split_of_folder
from trainway.data.splits.disjoint_set import DisjointSet
from trainway.data.store.manifest import Manifest, Sample
from trainway.spec.model import Data

if TYPE_CHECKING:
    from trainway.data.store.context import IngestContext


def draw(content: str) -> int:
    """Return a sample's fixed place in a random order."""
    return int.from_bytes(hashlib.sha256(content.encode()).digest()[:7], "big")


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
) -> list[Sample]:
    """Put each sample in `train` or `val`.

    Samples keep their `inherited` splits, and new ones fill each class's quota in hash order.
    The members of a group stay together, and so do identical samples, but for the rows or texts of
    different groups. A group that was in both
    splits, before it was known as one, is placed anew. `near_duplicates` maps a sample's id to the
    content that it must stay with.
    """
    samples = manifest.samples
    # Only classes are shared out evenly. Most combinations of tags are too rare for that.
    if manifest.is_multi_label or not manifest.classes:
        samples = [sample._replace(label="") for sample in samples]
    contents = [manifest.content_of(sample) for sample in samples]
    if kind.samples_are_rows:  # Rows that are equal by chance would chain all groups into one.
        contents = [content + one.group for content, one in zip(contents, samples, strict=True)]
        alone = {sample.id for sample in samples if not sample.group}
        near_duplicates = {
            id: first for id, first in (near_duplicates or {}).items() if id in alone
        }
    split_of: dict[str, str] = {}
    sets: DisjointSet[str] = DisjointSet()
    for sample, content, split in zip(samples, contents, inherited, strict=True):
        if split and split_of.get(content) != "train":
            split_of[content] = split
        if sample.group:
            sets.join(content, _key(sample.group))
        if near_duplicates and sample.id in near_duplicates:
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

    sizes = Counter(sample.label for sample in samples)
    room = {label: min(max(1, round(n * fraction)), n - 1) for label, n in sizes.items()}
    spare = {label: n - 1 for label, n in sizes.items()}  # each class keeps one for training

    def hold_out(numbers: list[int]) -> None:
        for number in numbers:
            split_of[contents[number]] = "val"
            room[samples[number].label] -= 1
            spare[samples[number].label] -= 1

    hold_out([n for n, content in enumerate(contents) if split_of.get(content) == "val"])
    free = []
    for key, numbers in units.items():
        known = {split_of.get(contents[number]) for number in numbers}
        if known == {None}:
            free.append(key)
        elif "train" not in known:
            hold_out([n for n in numbers if contents[n] not in split_of])
    free.sort(key=lambda key: (key in divided, draw(key)))  # No model has seen the first ones.
    # Groups may all be larger than the quota. Then the first that can be spared goes.
    for ignore_quota in (False, True):
        for key in free:
            if ignore_quota and spare != {label: n - 1 for label, n in sizes.items()}:
                break
            wanted = Counter(samples[n].label for n in units[key])
            nearer = sum(abs(room[c] - n) - abs(room[c]) for c, n in wanted.items()) < 0
            if (nearer or ignore_quota) and all(n <= spare[c] for c, n in wanted.items()):
                hold_out(units[key])
    return [
        sample._replace(split=split_of.get(content, "train"))
        for sample, content in zip(manifest.samples, contents, strict=True)
    ]


def split_by_time(samples: list[Sample], times: list[float], fraction: float) -> list[Sample]:
    """Hold out the latest samples. Those of one moment stay together."""
    ordered = sorted(times)
    if ordered[0] == ordered[-1]:
        raise BadInput(
            "All rows have the same data.time, so none is later than the others.",
            code="split.constant_time",
        )
    first_held = ordered[-max(1, round(len(times) * fraction))]
    if first_held == ordered[0]:
        first_held = next(time for time in ordered if time > first_held)
    pairs = zip(samples, times, strict=True)
    return [sample._replace(split="val" if at >= first_held else "train") for sample, at in pairs]


def _key(group: str) -> str:
    return f" {group}"  # sorts before any digest, and so names its unit
