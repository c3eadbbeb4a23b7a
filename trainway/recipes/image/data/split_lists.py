"""Text files that say which images are held out, as published datasets have them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.data.formats.text_lines import file_encoding, read_lines
from trainway.data.sources.listing import SPLIT_NAMES, Listing
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import Sample
from trainway.recipes.image.data.image_files import without_suffix
from trainway.recipes.image.data.image_finder import Finder

# CUB numbers its images in the first file, and flags those for training in the second.
NUMBERS, FLAGS = "images.txt", "train_test_split.txt"
FLAGGED = {"1": "train", "0": "test"}
LIST_NAME = re.compile(
    rf"(?:.*[ _.-])?({'|'.join(SPLIT_NAMES)})[ _-]?(?:list|images|files|ids|set|split)?[ _-]?\d*\.txt"
)


def apply_split_lists(
    samples: list[Sample], listing: Listing, images: Listing, context: IngestContext
) -> list[Sample]:
    """Put samples in the splits that the source's lists give, unless the lists contradict each other."""
    files, finder = _text_files(listing, images), Finder(images)
    warnings, paths = context.findings.warnings, {sample.path for sample in samples}
    given: dict[str, tuple[str, str]] = {}  # by image, its split and the list that says so
    for name in files:
        try:
            entries = list(_entries(name, files, context.data.encoding))
        except BadInput as error:
            warnings.append(f"No splits are taken from {name}. {error.cause}")
            continue
        found = [(path, split) for line, split in entries if (path := _image(line, name, finder))]
        if len(set(found)) < len(found) / 2:
            continue  # These are numbered labels, and only resemble numbered images.
        if len(found) < len(entries):
            warnings.append(
                f"{len(entries) - len(found):,} of the {len(entries):,} lines of {name} name no "
                "single image, so they give no split."
            )
        for path, split in found:
            if path in paths and given.setdefault(path, (split, name))[0] != split:
                warnings.append(
                    f"The lists do not give the splits, since {given[path][1]} and {name} put "
                    f"{path} in different ones. If they should, keep one list for each split."
                )
                return samples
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
