"""Listing a source's files, without those that operating systems and notebooks leave behind."""

from __future__ import annotations

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from trainway.core.errors import BadInput
from trainway.data.report.findings import Findings, SkipReason

MAX_FILES = 20_000_000
IGNORED_FILES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
IGNORED_FILES |= {"icon\r", "system volume information", "lost+found", "__pycache__", "_success"}
SPEC_MARK = "# Written by `trainway init`."
DESCRIPTIONS = ("readme", "license", "licence", "dataset_info", "dataset_infos")
SUBMISSION = re.compile(
    r"submission$|submit$|(sample|example|baseline|dummy).?(sub\b|submi|solution|prediction)"
    r"|(submission|submit).?(sample|example|format|template)"
)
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


class Entry(NamedTuple):
    """A source's file, with its size and a stamp of its metadata."""

    start: str  # of its path, which a folder's files share
    rest: str
    size: int
    stamp: bytes  # changes whenever the content may have
    is_managed: bool = False  # Trainway has downloaded or unpacked it

    @property
    def path(self) -> str:
        return self.start + self.rest


Listing = dict[str, Entry]  # by path within the source, with forward slashes


def entry_for(rest: str, is_managed: bool = False, start: str = "") -> Entry:
    """Stat the file at `start + rest`. `is_managed` means that Trainway has downloaded or unpacked it."""
    about = os.stat(path := start + rest)
    changed = 0 if is_managed else about.st_ctime_ns  # The store's hard links change it.
    facts = f"{path} {about.st_size} {about.st_mtime_ns} {changed} {about.st_ino}"
    stamp = hashlib.md5(os.fsencode(facts), usedforsecurity=False).digest()
    return Entry(start, rest, about.st_size, stamp, is_managed)


def fingerprint(listing: Listing) -> str:
    """Digest the files' stamps, which reads no file and changes whenever the content may have."""
    return hashlib.sha256(b"".join(entry.stamp for entry in listing.values())).hexdigest()


def require_few(files: int) -> None:
    """Refuse a source with more than `MAX_FILES` files."""
    if files > MAX_FILES:
        raise BadInput(
            f"The source is over the limit of {MAX_FILES:,} files.", code="source.too_many_files"
        )


def is_about_the_data(name: str) -> bool:
    """Tell whether a file is a README, a licence, or a competition's sample submission."""
    stem = PurePosixPath(name.lower()).name.partition(".")[0]
    return stem in DESCRIPTIONS or bool(SUBMISSION.search(stem))


@lru_cache(maxsize=1024)
def split_of_folder(name: str) -> str | None:
    """Return the split that a folder such as `Train`, `test_set` or `seg_train` holds."""
    match = re.fullmatch(
        r"(?:seg[ _-])?([a-z0-9]+?)[ _-]?(?:set|data|images|imgs|split)?", name.lower().strip()
    )
    return SPLIT_NAMES.get(match[1]) if match else None


def is_ignored_file(name: str) -> bool:
    return (
        name.startswith((".", "~$"))
        or name.lower() in IGNORED_FILES
        or name.endswith(":Zone.Identifier")
    )


def split_named_in(name: str) -> str:
    """Return the split that a path names last, as in `wiki.valid.raw`, or else `train`."""
    words = reversed(re.findall(r"t10k|[a-z]+", name.lower()))
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "train")


def list_files(root: Path, findings: Findings, is_managed: bool = False) -> Listing:
    """List the files below a folder by name, and report those that are left out."""
    found: Listing = {}
    start = f"{root.absolute()}/"
    for name, path in _walk(root.absolute(), "", frozenset([root.resolve()]), findings):
        if name in found:
            findings.skip(name, "its name differs from another's only in how an accent is stored")
        else:
            found[name] = (
                entry_for(name, is_managed, start)
                if start + name == path
                else entry_for(path, is_managed)
            )
            require_few(len(found))
    return {name: found[name] for name in sorted(found)}


def _walk(
    folder: Path, prefix: str, above: frozenset[Path], findings: Findings
) -> Iterator[tuple[str, str]]:
    try:
        everything = list(os.scandir(folder))
    except OSError as error:
        findings.skip(prefix or ".", f"cannot be listed: {error.strerror}")
        return
    entries = [entry for entry in everything if not is_ignored_file(entry.name)]
    if not prefix:  # A spec beside its data is no part of it, or editing it would make a version.
        entries = [entry for entry in entries if not _is_suggested_spec(entry)]
    findings.files_left_out[SkipReason.HIDDEN] += len(everything) - len(entries)
    if prefix and not entries:
        findings.warnings.append(f"The folder {prefix} is empty.")
    for entry in entries:
        name = prefix + portable_name(entry.name)
        if entry.is_file(follow_symlinks=False) or os.path.isfile(entry):
            yield name, entry.path
        elif not os.path.isdir(entry):
            findings.skip(name, "a broken link, or not a regular file")
        elif (real := Path(entry).resolve()) in above:
            findings.skip(name, "a link to a folder above it", SkipReason.NOT_DATA)
        else:
            yield from _walk(Path(entry), f"{name}/", above | {real}, findings)


def _is_suggested_spec(entry: os.DirEntry[str]) -> bool:
    if not (
        entry.name.endswith((".yaml", ".yml")) and os.access(entry, os.R_OK) and entry.is_file()
    ):
        return False
    with open(entry, "rb") as file:
        return SPEC_MARK.encode() in file.read(2**13)


def portable_name(name: str) -> str:
    """Normalize a file's name to composed UTF-8.

    macOS decomposes accents, and old archives leave names that are not UTF-8.
    """
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def strip_wrapper_folders(listing: Listing) -> Listing:
    """Strip the folders that only wrap everything else, as archives have, from a listing's names."""
    while True:
        tops = {name.partition("/")[0] for name in listing}
        if len(tops) != 1 or tops & set(listing) or split_of_folder(min(tops)):
            return listing
        listing = {name.partition("/")[2]: path for name, path in listing.items()}
