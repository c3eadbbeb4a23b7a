"""The uncommitted difference, as a patch that holds no secret and no data."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from trainway.core.formatting import one_line
from trainway.core.masking import hide_variables, holds_secret
from trainway.environments import secret_files
from trainway.runs.git.repository import Repository

MAX_BYTES, MAX_FILE_BYTES, MAX_FILES = 2**20, 2**18, 200
MAX_COMPARED_BYTES = 2**24
# A notebook holds its cells' output.
DATA = (".csv", ".tsv", ".jsonl", ".ndjson", ".arff", ".log", ".ipynb")
SECRET, TOO_LARGE = "it may hold a secret", "it is over the limit on size"


def build_patch(
    repository: Repository, bases: Mapping[str, str | None], variables: Mapping[str, str]
) -> bytes:
    """Join the files' differences into a patch, under comments that name those left out.

    A file is left out whole, so that the rest still applies.

    Args:
        repository: The working tree.
        bases: By file, the commit to compare it with, or None if it is untracked.
        variables: The values that no line may hold, from `secret_variables`.
    """
    notes, patches, room = [], [], MAX_BYTES
    for name, base in list(bases.items())[:MAX_FILES]:
        if not (reason := _reason_to_skip(repository.root, name)):
            patch = repository.patch(name, base)
            if len(patch) > min(room, MAX_FILE_BYTES):
                reason = TOO_LARGE
            elif re.search(rb"^Binary files ", patch, re.M):
                reason = "it is binary"
            elif _shows_secret(name, patch, variables):
                reason = SECRET
            else:
                patches.append(patch)
                room -= len(patch)
        if reason:
            notes.append(f"# Left out, since {reason}: {one_line(name)}\n")
    if len(bases) > MAX_FILES:
        notes.append(f"# Left out: {len(bases) - MAX_FILES:,} more files\n")
    return "".join(notes).encode() + b"".join(patches)


def _reason_to_skip(root: Path, name: str) -> str | None:
    """Say why a file's difference is not even looked at. The file may have been deleted."""
    path, original = root / name, secret_files.BACKUP.sub("", name)
    is_named_so = secret_files.NAMES.match_file(original) or secret_files.STEMS.fullmatch(
        PurePosixPath(original).name
    )
    if is_named_so or secret_files.secret_in(path):
        return SECRET
    if name.lower().endswith(DATA):
        return "it is data"
    if is_in_trainwayignore(root, name):
        return ".trainwayignore lists it"
    return TOO_LARGE if os.path.isfile(path) and path.stat().st_size > MAX_COMPARED_BYTES else None


def is_in_trainwayignore(root: Path, name: str) -> bool:
    """Tell whether a `.trainwayignore` in any folder above a file lists it."""
    for folder in PurePosixPath(name).parents:
        if os.path.isfile(rules := root / folder / ".trainwayignore"):
            lines = rules.read_text("utf-8-sig", errors="replace").splitlines()
            if GitIgnoreSpec.from_lines(lines).match_file(PurePosixPath(name).relative_to(folder)):
                return True
    return False


def _shows_secret(name: str, patch: bytes, variables: Mapping[str, str]) -> bool:
    """Tell whether a line of a patch holds a secret, be it added, removed or beside those."""
    text = re.sub(r"^[-+ ]", "", patch.decode(errors="replace"), flags=re.M)
    # A hunk may begin within a key, or a value stand on the line after its name.
    joined = re.sub(r"(?<=[=,(])\s*\(?\s*\n\s*", " ", text)
    return (
        "PRIVATE KEY-----" in text
        or hide_variables(text, variables) != text
        or holds_secret(joined, is_code=name.endswith(".py"))
    )
