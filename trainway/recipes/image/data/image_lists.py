"""Tables that name a source's images and their labels."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.data.formats import label_studio
from trainway.data.formats.table import Table, key_of
from trainway.data.formats.table_files import is_secondary, is_table, read_table
from trainway.data.labels import one_hot
from trainway.data.labels.label_cells import USUAL_COLUMNS, label_key, unify_spellings
from trainway.data.labels.labelled_tables import find_labelled_tables
from trainway.data.questions import ask
from trainway.data.report.findings import SkipReason
from trainway.data.sources.listing import (
    Listing,
    is_about_the_data,
    split_named_in,
    split_of_folder,
)
from trainway.data.splits.split_columns import BARE_FLAGS, has_usual_name
from trainway.data.store.context import IngestContext
from trainway.data.store.samples import Sample
from trainway.recipes.image.data import label_exports
from trainway.recipes.image.data.image_finder import Finder
from trainway.spec.model import Data

FILE_COLUMNS = ("file name", "filename", "file", "path", "image")  # to find a header by
NAMED_AS_LABELS = re.compile(r"(label|class|annot|metadata|split|train|val|test)[^/]*$", re.I)


@dataclass(frozen=True)
class ImageList:
    """A table that names images, with its columns of files and of labels."""

    table: Table
    file_column: str
    label_column: str | None  # None if that is not clear
    is_explicit: bool  # The column's name, or the format, says that these are labels.

    @property
    def other_columns(self) -> list[str]:
        taken = {"id", *label_studio.BOOKKEEPING, self.file_column}
        columns = self.table.columns
        return [c for c in columns if not ({c, key_of(c)} & taken or has_usual_name(c))]


def find(listing: Listing, finder: Finder, context: IngestContext) -> list[ImageList]:
    """Find the source's files that name its images.

    `data.label` chooses among them and their columns.

    Raises:
        BadInput: If `data.label` is set, and none of them has it.
    """
    wanted = context.data.label
    opened = list(_open_tables(listing, context, is_source=isinstance(finder.among, Path)))
    if wanted and (named := [table for table, _ in opened if table.has(wanted)]):
        found = []
        for table in named:
            label = table.column(wanted, "data.label")
            if column := finder.column_in(table, label):
                found.append(ImageList(table, column, label, True))
        if not found:
            finder.column_of(named[0], named[0].column(wanted, "data.label"))
        return _without_copies(found)
    found = _without_copies(
        [
            _with_label_column(table, column, is_export, context.data.multi_label)
            for table, is_export in opened
            if (column := finder.column_in(table))
        ]
    )
    # These formats have no column for data.label to name.
    converted = [one for one in found if one.table.header[-1] == one.label_column == "label"]
    if wanted and not converted and not context.held_out:
        if not opened:
            cause = "The source has no table, so there is no label column."
            raise BadInput(
                cause,
                "Without data.label, images take their label from their folder.",
                code="image.no_label_table",
            )
        (found[0].table if found else opened[0][0]).column(wanted, "data.label")
    return converted if wanted else found


def _open_tables(
    listing: Listing, context: IngestContext, is_source: bool
) -> Iterator[tuple[Table, bool]]:
    """Yield each file that may hold labels as a table, with whether it is a labelling tool's export."""
    data = context.data
    for name, entry in listing.items():
        if is_about_the_data(name) or not label_exports.may_hold_labels(name):
            continue
        try:
            if export := label_exports.read_export(name, listing, data.encoding, data.multi_label):
                yield export, not name.lower().endswith((".txt", ".csv", ".tsv"))
            elif is_table(name):
                table = open_image_table(Path(entry.path), name, data.label, data.encoding)
                yield label_studio.with_plain_labels(table), False
        except BadInput as error:
            if is_source or (data.label and is_table(name) and not is_secondary(name)):
                raise
            if is_table(name) and not is_secondary(name) and NAMED_AS_LABELS.search(name):
                choices = {"ignore": "it gives neither labels nor splits"}
                ask(data, "unreadable_tables", error.cause, choices, code="label.unreadable_table")
            # It may be anything, such as the settings of a camera.
            if not name.lower().endswith((".txt", ".json")) or _starts_as_list(Path(entry.path)):
                context.findings.warnings.append(f"No labels are taken from {name}. {error.cause}")


def _starts_as_list(path: Path) -> bool:
    with path.open("rb") as file:
        return b"[{" in b"".join(file.read(128).split())


def open_image_table(path: Path, name: str, label: str | None, encoding: str | None) -> Table:
    """Open a table of images. Any usual column tells the header from the title rows above it."""
    table = read_table(path, name, label or "label", encoding)
    if label or any(map(table.has, (*USUAL_COLUMNS, *FILE_COLUMNS))):
        return table
    for column in (*USUAL_COLUMNS[1:], *FILE_COLUMNS):
        if (other := read_table(path, name, column, encoding)).has(column):
            return other
    return table


def _with_label_column(
    table: Table, file_column: str, is_export: bool, multi_label: bool
) -> ImageList:
    unclear = ImageList(table, file_column, None, False)
    others = table.annotated or unclear.other_columns
    if table.header == label_exports.COLUMNS and not (is_export or table.separator):
        return replace(unclear, label_column="label")  # a list without a header
    names: tuple[str, ...] = (*USUAL_COLUMNS, "tags") if multi_label else USUAL_COLUMNS
    if multi_label and len(others) > 1 and one_hot.are_flags(table, others):
        names = ()  # A label may be called `target` or `label`.
    if usual := [c for name in names for c in others if key_of(c) == name]:
        if label_studio.is_export(table) and "choice" in others and not table.annotated:
            return unclear  # One of the two was imported with the tasks.
        return replace(unclear, label_column=usual[0], is_explicit=True)
    if len(others) == 1:
        return replace(unclear, label_column=others[0], is_explicit=label_studio.is_export(table))
    kept = [column for column in table.columns if column not in others]
    if converted := one_hot.from_one_hot(table, kept):
        return ImageList(converted, file_column, "label", table.name.endswith("_classes.csv"))
    if len(unflagged := [c for c in others if key_of(c) not in BARE_FLAGS]) == 1:
        return replace(unclear, label_column=unflagged[0])
    return unclear


def _without_copies(lists: list[ImageList]) -> list[ImageList]:
    """Drop any workbook or JSON file beside a CSV file of the same name, which was saved from it."""
    stems = {
        Path(one.table.name).with_suffix("") for one in lists if not is_secondary(one.table.name)
    }
    return [
        one
        for one in lists
        if not (is_secondary(one.table.name) and Path(one.table.name).with_suffix("") in stems)
    ]


def read(
    lists: list[ImageList], finder: Finder, context: IngestContext
) -> tuple[list[Sample], Listing]:
    """Read the samples that these tables label, and their images.

    Raises:
        BadInput: If an image is listed with two labels, or in two splits.
    """
    findings = context.findings
    label = str(lists[0].label_column)
    file_columns = {one.table.name: one.file_column for one in lists}
    opened = [_renamed(one.table, str(one.label_column), label) for one in lists]
    splits = {name: split_named_in(name) for name in file_columns}
    samples: dict[str, Sample] = {}
    images: Listing = {}
    tables = find_labelled_tables(opened, label, splits, context)
    for table in tables:
        for row in table.rows(findings):
            cell, row_id = row.cells[file_columns[table.name]], f"{table.name}#{row.line}"
            if not cell.strip():
                findings.skip_row(row_id, "it has no file", SkipReason.UNREADABLE)
            elif isinstance(found := finder.find(cell, table.name), str):
                findings.skip_row(
                    cell, f"line {row.line} of {table.name}: {found}", SkipReason.UNREADABLE
                )
            elif (name := found[0]) not in samples:
                samples[name] = Sample(name, None, row.label, row.split, "", row.group)
                images[name] = found[1]
            elif (samples[name].split, label_key(samples[name].label)) == (
                row.split,
                label_key(row.label),
            ):
                findings.skip_row(row_id, f"it lists {name} again", SkipReason.REPEATED)
            elif context.data.multi_label and samples[name].split == row.split:
                raise BadInput(
                    f"{table.name}, line {row.line}, lists {name} again with other labels.",
                    "Put all of an image's labels in one row, like car;tree.",
                    code="image.conflicting_rows",
                )
            else:
                raise BadInput(
                    f"{table.name}, line {row.line}, lists {name} again with another label or split.",
                    "An image has one of each. Remove a line, or give one table as the source.",
                    code="image.conflicting_rows",
                )
    listed = unify_spellings([samples[name] for name in sorted(samples)], context.data)
    if any(table.split_columns.by_column for table in tables):
        return listed, images
    if any(table.split != "train" for table in tables) and any(
        "train" in table.name.lower() for table in tables
    ):
        return listed, images
    trained = _split_by_folders([one for one in listed if one.split == "train"], context.data)
    by_path = {one.path: one for one in trained}
    return [by_path.get(one.path, one) for one in listed], images


def _renamed(table: Table, column: str, name: str) -> Table:
    if key_of(column) == key_of(name):
        return table
    return replace(
        table, header=[name if heading == column else heading for heading in table.header]
    )


def _split_by_folders(samples: list[Sample], data: Data) -> list[Sample]:
    """Split samples by their folders, if each is in a split's folder and some train.

    `~/dev` is no split.

    Raises:
        Question: If some are in the folders of splits, and others in none.
    """
    found = []
    for sample in samples:
        folders = (
            part
            for part in sample.path.split("/")[-2::-1]
            if part.casefold() != sample.label.casefold()
        )
        found.append(sample._replace(split=next(filter(None, map(split_of_folder, folders)), "")))
    splits = {sample.split for sample in found}
    if {"train", ""} < splits:
        outside = next(sample.path for sample in found if not sample.split)
        cause = f"Some images are in the folder of a split, but {outside} is in none."
        choices = {"use": "such images are for training", "ignore": "the folders are no splits"}
        if ask(data, "split_folders", cause, choices, code="split.image_outside") == "use":
            return [sample._replace(split=sample.split or "train") for sample in found]
    return found if "train" in splits and "" not in splits else samples
