"""Finding the image that a table's cell names, as spreadsheets and other systems write it."""

from __future__ import annotations

import os
import posixpath
import re
from functools import cached_property
from itertools import islice, permutations, takewhile
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.data.formats import label_studio
from trainway.data.formats.table import Table, key_of
from trainway.data.report.findings import Findings
from trainway.data.sources.listing import (
    Entry,
    Listing,
    entry_for,
    list_files,
    portable_name,
    split_named_in,
)
from trainway.recipes.image.data.image_files import IMAGE_SUFFIX, has_image_suffix, images_in

ROWS_TRIED = 200  # to find the column that names files
NEARLY_AS_MANY = 0.9  # of the images that the best column names, for a column's name to decide
# By how likely a column of that name holds the images. Any other name has a rank of zero.
COLUMN_RANKS = {
    re.compile(r"mask|thumb|^seg|^(index|idx|row|no|nr|#|unnamed: \d+)\.?$"): -1,
    re.compile(r"image|img|file|photo|picture|path"): 1,
}


class Finder:
    """A finder of the images that a table's cells name.

    It looks among a source's images; or, from the folder of a table that is itself the source,
    anywhere.
    """

    def __init__(self, among: Path | Listing) -> None:
        self.among = among

    @cached_property
    def _images(self) -> Listing:
        if not isinstance(self.among, Path):
            return self.among
        listing = list_files(self.among, Findings())
        return {name: listing[name] for name in images_in(listing)}

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in self._images:
            index.setdefault(_stem(name), []).append(name)
        return index

    @cached_property
    def _by_stem_before_upload(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for stem, names in self._by_stem.items():
            index.setdefault(label_studio.name_before_upload(stem), []).extend(names)
        return index

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        """The images whose names are numbers, without the leading zeros that a spreadsheet drops."""
        index: dict[str, list[str]] = {}
        for stem, names in self._by_stem.items():
            if stem.isdecimal():
                index.setdefault(stem.lstrip("0") or "0", []).extend(names)
        return index

    def find(self, cell: str, table: str) -> tuple[str, Entry] | str:
        """Find the image that a table's cell names.

        Return its name and entry, or why there is none.
        """
        written = label_studio.path_in(cell.strip())
        path = posixpath.normpath(portable_name(written).replace("\\", "/"))
        if isinstance(self.among, Path):
            if os.path.isfile(file := self.among / path):
                inside = file.relative_to(self.among) if file.is_relative_to(self.among) else path
                return re.sub(r"^(\.\./|/)+", "", str(inside)), entry_for(str(file))
        elif (beside := posixpath.join(posixpath.dirname(table), path)) in self.among:
            return beside, self.among[beside]
        # Otherwise the file whose path ends most like it, as when the folder has moved.
        candidates = self._by_stem.get(_stem(path), [])
        if not candidates and not has_image_suffix(path):
            candidates = self._by_number.get(_stem(path).removesuffix(".0"), [])
        if not candidates and re.search(r"upload/\d+/[^/]+$", path):
            path = label_studio.name_before_upload(path.rpartition("/")[2])
            candidates = self._by_stem_before_upload.get(_stem(path), [])
        wanted = path.casefold().split("/")[::-1]
        ranked = sorted((-_likeness(name, wanted, table), name) for name in candidates)
        if not ranked or (
            len(wanted) > 1 and len(ranked) == 1 and self._is_elsewhere(ranked[0][1], wanted[1])
        ):
            return "no such image"
        if len(wanted) == 1 and self._is_namesake(ranked[0][1], table):
            return "no such image"
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            return f"it could be {ranked[0][1]} or {ranked[1][1]}"
        return ranked[0][1], self._images[ranked[0][1]]

    def column_in(self, table: Table, label: str | None = None) -> str | None:
        """Find the column that names the most images, if any does."""
        rows = [row for _, row in islice(table.rows, ROWS_TRIED)]
        others = [column for column in table.columns if column != label]
        named = [c for c in others if any(names_an_image(row[c]) for row in rows)]
        hits = {
            column: len({row[column] for row in rows if self._finds(row[column], table.name)})
            for column in named or others
        }
        if not (named or any(hits.values())):
            return None
        # Where images are numbered, a column that counts the rows names them all too.
        best = [column for column in hits if hits[column] >= NEARLY_AS_MANY * max(hits.values())]
        padded = {c: any(self._lacks_zeros(row[c]) for row in rows) for c in best}
        return max(best, key=lambda column: (_rank_of(column), not padded[column], hits[column]))

    def column_of(self, table: Table, label: str | None = None) -> str:
        """Find the column that names the most images.

        Raises:
            BadInput: If none names any.
        """
        if (column := self.column_in(table, label)) is None:
            raise BadInput(
                f"No column of {table.name} names image files.",
                "For a table of features, use recipe=tabular; for one of texts, recipe=language.",
                code="image.no_file_column",
            )
        return column

    def _is_elsewhere(self, name: str, folder: str) -> bool:
        """Tell whether an image lies in another known folder, as `dog/1.jpg` does for `cat/1.jpg`."""
        return folder in self._folders and name.casefold().split("/")[-2:-1] != [folder]

    def _is_namesake(self, name: str, table: str) -> bool:
        """Tell whether an image only shares its name with the one that a table means.

        Where each split numbers its images afresh, `test/3.jpg` is not the 3 of `train.csv`.
        """
        splits = split_named_in(posixpath.dirname(name)), split_named_in(table)
        return splits in self._splits_with_same_names

    @cached_property
    def _splits_with_same_names(self) -> set[tuple[str, str]]:
        stems: dict[str, set[str]] = {}
        for name in self._images:
            stems.setdefault(split_named_in(posixpath.dirname(name)), set()).add(_stem(name))
        return {
            (one, other)
            for one, other in permutations(stems, 2)
            if len(stems[one] & stems[other]) > min(len(stems[one]), len(stems[other])) / 2
        }

    @cached_property
    def _folders(self) -> set[str]:
        return {part for name in self._images for part in name.casefold().split("/")[-2:-1]}

    def _lacks_zeros(self, cell: str) -> bool:
        return cell.isdecimal() and cell not in self._by_stem and cell in self._by_number

    def _finds(self, cell: str, table: str) -> bool:
        return bool(cell.strip()) and not isinstance(self.find(cell, table), str)


def names_an_image(cell: str) -> bool:
    return has_image_suffix(label_studio.path_in(cell.strip()))


def _rank_of(column: str) -> int:
    return next((rank for name, rank in COLUMN_RANKS.items() if name.search(key_of(column))), 0)


def _stem(path: str) -> str:
    return IMAGE_SUFFIX.sub("", path.rpartition("/")[2]).casefold()


def _likeness(name: str, wanted: list[str], table: str) -> float:
    parts = name.casefold().split("/")[::-1]
    shared = sum(takewhile(bool, map(str.__eq__, parts[1:], wanted[1:])))
    same_split = split_named_in(posixpath.dirname(name)) == split_named_in(table)
    return shared + (parts[0] == wanted[0]) / 2 + same_split / 4
