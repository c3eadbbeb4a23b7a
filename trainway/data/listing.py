"""Listing a source's files, without the litter of operating systems and notebooks."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from trainway.data.manifest import Findings

LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r"}
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "eval": "val",
    "evaluation": "val",
    "test": "test",
    "testing": "test",
    "t10k": "test",
}

Listing = dict[str, Path]  # by path within the source, with forward slashes


def split_of_folder(name: str) -> str | None:
    """The split that a folder such as `Train`, `test_set` or `seg_train` holds."""
    match = re.fullmatch(
        r"(?:seg[ _-])?([a-z0-9]+?)[ _-]?(?:set|data|images|imgs|split)?", name.lower()
    )
    return SPLIT_NAMES.get(match[1]) if match else None


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER or name.endswith(":Zone.Identifier")


def split_named_in(name: str) -> str:
    """By the last word of a path that is a split's name, as in `wiki.valid.raw`; else `train`."""
    words = reversed(re.findall(r"t10k|[a-z]+", name.lower()))
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "train")


def list_files(root: Path, findings: Findings) -> Listing:
    return dict(sorted(_walk(root, "", frozenset([root.resolve()]), findings)))


def _walk(
    folder: Path, prefix: str, above: frozenset[Path], findings: Findings
) -> Iterator[tuple[str, Path]]:
    try:
        entries = [entry for entry in os.scandir(folder) if not is_litter(entry.name)]
    except OSError as error:
        findings.skip(prefix or ".", f"cannot be listed: {error.strerror}")
        return
    if prefix and not entries:
        findings.warnings.append(f"The folder {prefix} is empty.")
    for entry in entries:
        path, name = Path(entry.path), prefix + _portable(entry.name)
        if os.path.isfile(entry):
            yield name, path
        elif not os.path.isdir(entry):
            findings.skip(name, "a broken link, or not a regular file")
        elif (real := path.resolve()) in above:
            findings.skip(name, "a link to a folder above it")
        else:
            yield from _walk(path, f"{name}/", above | {real}, findings)


def _portable(name: str) -> str:
    """macOS decomposes accents, and old archives leave names that are not UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def unwrapped(listing: Listing) -> Listing:
    """Without the folders that only wrap everything else, as archives have."""
    while True:
        tops = {name.partition("/")[0] for name in listing}
        if len(tops) != 1 or tops & set(listing) or split_of_folder(min(tops)):
            return listing
        listing = {name.partition("/")[2]: path for name, path in listing.items()}
