"""Text files that say which images are held out, as published datasets have them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.data.formats.text_lines import file_encoding, read_lines
from trainway.data.questions import Question, ask
from trainway.data.sources.listing import SPLIT_NAMES, Listing
from trainway.data.store.context import IngestContext
from trainway.data.store.samples import Sample
from trainway.recipes.image.data.image_files import without_suffix
from trainway.recipes.image.data.image_finder import Finder
from trainway.spec.model import Data

# CUB numbers its images in the first file, and flags those for training in the second.
NUMBERS, FLAGS = "images.txt", "train_test_split.txt"
FLAGGED = {"1": "train", "0": "test"}
TOPIC, SETTING = "split_lists", "data.read_as.split_lists"
IGNORE = {"ignore": "Trainway is to make its own split"}
LIST_NAME = re.compile(
    rf"(?:.*[ _.-])?({'|'.join(SPLIT_NAMES)})[ _-]?(?:list|images|files|ids|set|split)?[ _-]?\d*\.txt"
)


def apply_split_lists(
    samples: list[Sample], listing: Listing, images: Listing, context: IngestContext
) -> list[Sample]:
    """Put samples in the splits that the source's lists give.

    Raises:
        Question: If the lists are damaged or contradict each other, so that held-out images might
            be trained on.
    """
    data, files, finder = context.data, _text_files(listing, images), Finder(images)
    if are_ignored(data):
        return samples
    warnings, paths = context.findings.warnings, {sample.path for sample in samples}
    given: dict[str, tuple[str, str]] = {}  # by image, its split and the list that says so
    unmatched = []
    for name in files:
        try:
            entries = list(_entries(name, files, data.encoding))
        except BadInput as error:
            cause = f"The splits in {name} cannot be read. {error.cause}"
            raise Question(cause, SETTING, IGNORE, code="split.unreadable_list") from error
        found = [(path, split) for line, split in entries if (path := _image(line, name, finder))]
        if len(set(found)) < len(found) / 2:
            continue  # These are numbered labels, and only resemble numbered images.
        if lost := len(entries) - len(found):
            text = f"{lost:,} of the {len(entries):,} lines of {name} name no single image"
            warnings.append(f"{text}, so they give no split.")
            if found and any(split != "train" for _, split in entries):
                unmatched.append(text)
        for path, split in found:
            if path in paths and given.setdefault(path, (split, name))[0] != split:
                cause = (
                    f"{given[path][1]} and {name} put {path} in different splits. "
                    "To use the lists, keep one for each split."
                )
                raise Question(cause, SETTING, IGNORE, code="split.conflicting_lists")
    confirm_unlisted(data, unmatched, paths - set(given))
    held = {path: split for path, (split, _) in given.items() if split != "train"}
    if not held:
        return samples
    source = given[min(held)][1]
    if len(held) == len(samples):
        warnings.append(f"{source} does not give the splits, since it leaves nothing to train on.")
        return samples
    skipped = {one["path"] for one in context.findings.skipped}
    context.findings.tables_read |= {name for _, name in given.values()} - skipped
    warnings.append(f"{len(held):,} images are held out because lists such as {source} say so.")
    return [sample._replace(split=held.get(sample.path, "train")) for sample in samples]


def are_ignored(data: Data) -> bool:
    """Tell whether the user has said that a source's lists do not give its splits."""
    return data.read_as.get(TOPIC, "").casefold() == "ignore"


def confirm_unlisted(data: Data, unmatched: list[str], unlisted: set[str]) -> None:
    """Ask before training on images in no list, since a misspelt held-out line may mean one of them.

    Each of `unmatched` describes held-out lines that name no image.
    """
    if unmatched and unlisted:
        cause = f"{unmatched[0]}, and no list has {min(unlisted)}."
        choices = {"use": "the images in no list are for training"} | IGNORE
        ask(data, TOPIC, cause, choices, code="split.unmatched_lines")


def _text_files(listing: Listing, images: Listing) -> Listing:
    """List the text files, without those that are named after an image and hold its caption or boxes."""
    names = [name for name in listing if name.lower().endswith(".txt")]
    stems = {without_suffix(posixpath.basename(name)) for name in images} if names else set()
    return {name: listing[name] for name in names if posixpath.basename(name)[:-4] not in stems}


def _entries(name: str, files: Listing, encoding: str | None) -> Iterator[tuple[str, str]]:
    """Yield each image's name in a list, with its split. Any other file yields nothing."""

    def lines(file: str) -> Iterator[str]:
        path = Path(files[file].path)
        stripped = map(str.strip, read_lines(path, file, file_encoding(path, file, encoding)))
        return (line for line in stripped if line and not line.startswith("#"))

    def by_number(file: str) -> dict[str, str]:
        return {line.split()[0]: line.split(maxsplit=1)[-1] for line in lines(file)}

    folder, base = posixpath.split(name)
    if base.lower() == FLAGS:
        numbers = posixpath.join(folder, NUMBERS)
        images = by_number(numbers) if numbers in files else {}
        for number, flag in by_number(name).items():
            if flag not in FLAGGED:
                raise BadInput(
                    f"It gives {number} the flag {flag}, and not 0 or 1.", code="split.invalid_list"
                )
            if number.isdecimal() and number not in images:
                raise BadInput(
                    f"No {NUMBERS} beside it says which image is number {number}.",
                    code="split.invalid_list",
                )
            yield images.get(number, number), FLAGGED[flag]
    elif match := LIST_NAME.fullmatch(base.lower()):
        yield from ((line, SPLIT_NAMES[match[1]]) for line in lines(name))


def _image(line: str, name: str, finder: Finder) -> str | None:
    """Find the image that a line names. The line may go on with the image's label."""
    for cell in (line, line.rsplit(maxsplit=1)[0], line.split()[0]):
        if not isinstance(found := finder.find(cell, name), str):
            return found[0]
    return None
