"""Reading labels and splits from the folders that images lie in."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

from trainway.core.errors import BadInput
from trainway.data.labels.label_cells import UNLABELLED_WORDS
from trainway.data.questions import ask
from trainway.data.sources.listing import SPLIT_NAMES, split_of_folder
from trainway.data.store.samples import Sample
from trainway.spec.model import Data

LAYOUT = "Put each class in its own folder, as in cat/1.jpg or train/cat/1.jpg. For labels in a table, set data.label."
WRAPPERS = {"images", "image", "imgs", "img", "data", "files", "unknown"}  # of a split's images
_DECORATION = re.compile(
    r"^seg|public|private|final|\d+|images?|imgs?|data(set)?|set|split|files|[ _.-]"
)


@dataclass
class Folders:
    """The labels and splits that the folders give the images."""

    samples: list[Sample] = field(default_factory=list)
    # By image, the split of those that are in no class folder. It is empty outside the splits.
    unlabelled: dict[str, str] = field(default_factory=dict)
    has_splits: bool = False
    doubt: str = ""  # why the top folders may be no classes
    inner_labels: dict[str, str] = field(default_factory=dict)  # by image, if they may be these


def read(images: Iterable[str], held_out: bool = False) -> Folders:
    """Label images by their class folders, and split them by their split folders.

    Data that is all `held_out` needs no train folder.

    Raises:
        BadInput: If the folders do not give classes, or could be read in two ways.
    """
    # The cache gives all of a folder's files one list.
    parts_of: Callable[[str], list[str]] = cache(lambda folder: folder.split("/") if folder else [])
    paths = {name: parts_of(name.rpartition("/")[0]) for name in images}
    if not paths:
        raise BadInput(
            "The source holds no images and no IDX files.", LAYOUT, code="source.no_usable_files"
        )
    depth = _depth_of_branching(list(paths.values()))
    below = sorted({tuple(parts[depth:]) for parts in paths.values()} - {()})
    found = Folders(has_splits=_are_splits(below))
    tops = sorted({parts[0] for parts in below})
    if found.has_splits and "train" not in map(split_of_folder, tops) and not held_out:
        raise BadInput(
            f"The source has {' and '.join(tops)}, but no train folder.",
            LAYOUT,
            code="split.no_train_folder",
        )
    if not found.has_splits:
        found.doubt, is_nested = _check_for_unknown_splits(below)
        if is_nested:
            nested = ((name, parts) for name, parts in paths.items() if len(parts) > depth + 1)
            found.inner_labels = {name: parts[depth + 1].strip() for name, parts in nested}
    wrapped = _wrapped_splits(below) if found.has_splits else set()
    for name, parts in paths.items():
        parts, split = parts[depth:], "train"
        if found.has_splits and parts:
            split = split_of_folder(parts[0]) or ""
            parts = parts[2 if parts[0] in wrapped else 1 :]
        if split and parts and parts[0].casefold() not in UNLABELLED_WORDS:
            found.samples.append(Sample(name, None, parts[0].strip(), split))
        else:
            found.unlabelled[name] = split
    if not found.samples:
        raise BadInput(
            "The source's images are not in class folders.", LAYOUT, code="image.no_class_folders"
        )
    found.samples = _with_training_spelling(found.samples)
    return found


def settle(found: Folders, data: Data) -> Folders:
    """Take the classes from the folders that the user means, where that is in doubt.

    Raises:
        Question: If `data.read_as.class_folders` does not say.
    """
    if not found.doubt:
        return found
    choices = {"outer": "the top folders are the classes"}
    if found.inner_labels:
        choices["inner"] = "the folders in them are"
    if ask(data, "class_folders", found.doubt, choices, code="image.doubtful_classes") == "outer":
        return found
    inner = found.inner_labels
    samples = [one._replace(label=inner[one.path]) for one in found.samples if one.path in inner]
    outside = {one.path: one.split for one in found.samples if one.path not in inner}
    return Folders(samples, found.unlabelled | outside)


def _are_splits(folders: list[tuple[str, ...]]) -> bool:
    """Tell whether the top folders are splits.

    A class may be called train or valid, but then it is alone among other names.
    """
    tops = {parts[0] for parts in folders}
    splits = set(map(split_of_folder, tops))
    return len(splits - {None}) > 1 or (None not in splits and any(p[1:] for p in folders))


def _wrapped_splits(folders: list[tuple[str, ...]]) -> set[str]:
    """Find the split folders that hold one folder which is no class, like `val/images`."""
    inner: dict[str, set[str]] = {}
    for parts in folders:
        inner.setdefault(parts[0], set()).update(parts[1:2])
    classes = {name for names in inner.values() if len(names) > 1 for name in names}
    return {
        top
        for top, names in inner.items()
        if len(names) == 1
        and not names & classes
        and (min(names).casefold() in WRAPPERS or _resembled_split(min(names)))
    }


def _resembled_split(name: str) -> str | None:
    """Return the split that a name like `train2017`, `test1` or `images_val` resembles."""
    word = _DECORATION.sub("", name.casefold())
    return SPLIT_NAMES.get(word) or ("test" if word == "holdout" else None)


def _check_for_unknown_splits(folders: list[tuple[str, ...]]) -> tuple[str, bool]:
    """Refuse class folders that may be splits, or return any doubt and whether it is about their subfolders.

    Folders that all hold the same subfolders are more likely splits under unknown names.
    """
    inner: dict[str, set[str]] = {}
    for parts in folders:
        inner.setdefault(parts[0], set()).update(parts[1:2])
    advice = "Lay the images out as train/CLASS/ and val/CLASS/, or as CLASS/."
    resembling = {name: split for name in inner if (split := _resembled_split(name))}
    # Such as train/cat and train/dog, beside folders that have no subfolders.
    nested = [name for name in inner if inner[name]]
    is_lone_split = len(nested) == 1 and nested[0] in resembling and len(inner[nested[0]]) > 1
    if len(set(resembling.values())) > 1 or is_lone_split:
        seen = f"{', '.join(list(resembling)[:5])} may be splits"
        raise BadInput(
            f"It is not clear which folders are the classes: {seen}.",
            advice,
            code="image.ambiguous_folders",
        )
    shared = sorted(set.intersection(*inner.values())) if len(inner) > 1 else []
    if len(shared) < 2:
        # A class may be called train, but then it is rarely one of so few.
        doubtful = list(resembling) if 1 < len(inner) <= len(set(SPLIT_NAMES.values())) else []
        if not doubtful:
            return "", False
        return f"The folder {doubtful[0]} may be a class, or a split. For splits: {advice}", False
    seen = f"{', '.join(sorted(inner)[:5])} each hold {', '.join(shared[:5])}"
    if any("train" in name.lower() for name in (*inner, *shared)):
        raise BadInput(
            f"It is not clear which folders are the classes: {seen}.",
            advice,
            code="image.ambiguous_folders",
        )
    return f"It is not clear which folders are the classes: {seen}.", True


def _depth_of_branching(folders: list[list[str]]) -> int:
    """Count the leading folders that all images share, down to the splits or the classes."""
    depth = 0
    while True:
        here = {parts[depth] for parts in folders if len(parts) > depth}
        deeper = any(len(parts) > depth + 1 for parts in folders)
        if len(here) != 1 or not deeper or split_of_folder(min(here)) == "train":
            return depth
        depth += 1


def _with_training_spelling(found: list[Sample]) -> list[Sample]:
    """Spell held-out labels as training does.

    `val/Cat` is `train/cat`, unless training has both spellings.
    """
    trained = {sample.label for sample in found if sample.split == "train"}
    spelling = {label.casefold().strip(): label for label in sorted(trained)}
    return [
        sample
        if sample.label in trained
        else sample._replace(label=spelling.get(sample.label.casefold().strip(), sample.label))
        for sample in found
    ]
