"""Recognising a competition's sample submission by what it says of the images."""

from __future__ import annotations

import posixpath
import re

from trainway.data.labels.label_cells import is_unlabelled, label_key
from trainway.data.report.findings import Findings, SkipReason
from trainway.data.sources.listing import split_named_in
from trainway.recipes.image.data.image_finder import Finder
from trainway.recipes.image.data.image_lists import ImageList

SAMPLE_NAME = re.compile(r"(?<![a-z])(sample|example|dummy|baseline|template|sub|pred)(?![a-z])")


def without_submissions(
    lists: list[ImageList], finder: Finder, findings: Findings
) -> list[ImageList]:
    """Drop the tables that are sample submissions, and report them."""
    kept = []
    for one in lists:
        if (label := _placeholder_of(one, finder)) is None:
            kept.append(one)
            continue
        findings.skip(one.table.name, "it is a sample submission", SkipReason.NOT_DATA)
        findings.warnings.append(
            f"{one.table.name} gives every image the label {label}, so it is taken for a sample "
            "submission and left out. If these labels are true, name it after its split."
        )
    return kept


def _placeholder_of(one: ImageList, finder: Finder) -> str | None:
    """Return the only label of a table that is named like a sample, or that lists only test images."""
    name, labels = one.table.name, set[str]()
    is_sample = bool(SAMPLE_NAME.search(posixpath.basename(name).lower()))
    if not one.label_column or not (is_sample or split_named_in(name) == "train"):
        return None
    folders = []
    for _, row in one.table.rows:
        labels.add(label_key(row[one.label_column]))
        if len(labels) > 1:
            return None
        if not isinstance(found := finder.find(row[one.file_column], name), str):
            folders.append(posixpath.dirname(found[0]))
    if len(folders) < 2 or is_unlabelled(label := labels.pop()):
        return None
    # A table of one class may be named after it, or list the images of its folder.
    if any(label in re.split(r"[/_.-]", path.casefold()) for path in {name, *folders}):
        return None
    is_of_tests = all(split_named_in(folder) == "test" for folder in set(folders))
    return label if is_sample or is_of_tests else None
