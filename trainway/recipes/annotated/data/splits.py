"""Putting annotated images in the splits that their source gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from trainway.data.questions import ask
from trainway.data.store.context import IngestContext
from trainway.recipes.annotated.data.exports import Export
from trainway.recipes.annotated.data.formats import split_lists
from trainway.recipes.annotated.data.formats.split_lists import BOTH, Listed
from trainway.recipes.annotated.data.names import folder_of, split_of_path
from trainway.recipes.annotated.data.source import Source
from trainway.recipes.image.data.split_lists import TOPIC, are_ignored, confirm_unlisted
from trainway.spec.model import Data


@dataclass(frozen=True)
class Splits:
    """The split of each image. Where lists give them (`are_listed`), it lacks the images in no list."""

    by_image: dict[str, str]
    are_listed: bool = False


def assign_splits(
    export: Export, source: Source, for_masks: bool, context: IngestContext
) -> Splits:
    """Split a source's images by the first that holds any out: its settings, its names or its lists.

    Raises:
        Question: If they put an image in two splits, or leave some in none.
    """
    if found := _by_lists(split_lists.from_settings, source, context):
        return found
    by_names = _by_names(export, source, context)
    if any(by_names[one.image] != "train" for one in export.images if one.image):
        return Splits(by_names)
    lists = _by_lists(lambda source: split_lists.from_lists(source, for_masks), source, context)
    return lists or Splits(by_names)


def _by_lists(
    read: Callable[[Source], Listed], source: Source, context: IngestContext
) -> Splits | None:
    if are_ignored(context.data):
        return None
    listed, findings = read(source), context.findings
    findings.warnings += listed.warnings
    findings.tables_read |= listed.files
    if not (by_image := _without_overlaps(listed.images, context)):
        return None
    if "train" in by_image.values():
        return Splits(by_image, are_listed=True)
    confirm_unlisted(context.data, listed.unmatched, source.images.keys() - by_image.keys())
    return Splits(dict.fromkeys(source.images, "train") | by_image)


def _without_overlaps(images: dict[str, set[str]], context: IngestContext) -> dict[str, str]:
    """Give each listed image one split. The result is empty if none is held out."""
    train, held = images.get("train", set()), dict[str, str]()
    for split in ("test", "val"):  # Many settings repeat `val` as `test`.
        if train and images.get(split) == train:
            context.findings.warnings.append(
                f"The source's {split} is its train, so it is not used."
            )
        else:
            held |= dict.fromkeys(images.get(split, ()), split)
    if both := train & held.keys():
        cause = f"The source puts {len(both):,} images in train and in {held[min(both)]}, such as {min(both)}."
        choices = {"use": "those are held out", "ignore": "Trainway is to make its own split"}
        ask(context.data, TOPIC, cause, choices, code="split.conflicting_lists")
    return dict.fromkeys(train | images.get(BOTH, set()), "train") | held if held else {}


def _by_names(export: Export, source: Source, context: IngestContext) -> dict[str, str]:
    """Split by the files of annotations if they name several splits, and else by folders."""
    data, stated = context.data, dict[str, set[str]]()
    found = {name: split_of_path(folder_of(name)) for name in source.images}
    for one in export.images:
        if one.image:
            stated.setdefault(one.split, set()).add(one.image)
            found[one.image] = found[one.image] or split_of_path(folder_of(one.file))
    if data.read_as.get("split_folders", "").casefold() == "ignore":
        found = dict.fromkeys(found, "")
    if not are_ignored(data) and (by_files := _without_overlaps(stated, context)):
        if len(stated) > 1:
            unnamed = {
                name: found[name] if found[name] != "train" else "" for name in stated.get("", ())
            }
            found |= unnamed | by_files
        else:
            found |= {name: found[name] or split for name, split in by_files.items()}
    splits = {found[name] for names in stated.values() for name in names}
    if {"train", ""} < splits and not _trains_on_the_rest(found, stated, data):
        return dict.fromkeys(found, "train")
    return {name: split or "train" for name, split in found.items()}


def _trains_on_the_rest(found: dict[str, str], stated: dict[str, set[str]], data: Data) -> bool:
    outside = min(name for names in stated.values() for name in names if not found[name])
    cause = f"Some images are in a split, by their folder or their annotations, but {outside} is in none."
    choices = {"use": "such images are for training", "ignore": "those names are no splits"}
    return ask(data, "split_folders", cause, choices, code="split.image_outside") == "use"


def with_training_split(by_image: dict[str, str], context: IngestContext) -> dict[str, str]:
    """Find something to train on among the samples, if all of them are named as held out.

    Raises:
        Question: If they are in both `val` and `test`.
    """
    splits = set(by_image.values())
    if context.held_out or "train" in splits:
        return by_image
    if len(splits) > 1:
        choices = {
            "val": "val is to be trained on, and test held out",
            "all": "all images are to be split afresh",
        }
        cause = "The source annotates val and test, but nothing for training."
        if ask(context.data, "train_on", cause, choices, code="split.no_training_file") == "val":
            return {name: "train" if split == "val" else split for name, split in by_image.items()}
    else:
        context.findings.warnings.append(
            f"All annotated images are in {min(splits)}, so they are split afresh."
        )
    return dict.fromkeys(by_image, "train")
