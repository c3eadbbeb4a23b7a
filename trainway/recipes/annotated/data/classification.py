"""The signs that a source's images are also labelled as a whole, and so may be meant for classification."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.data.formats.table import Table, key_of
from trainway.data.formats.table_files import is_table
from trainway.data.labels.label_cells import USUAL_COLUMNS, labels_in
from trainway.data.sources.listing import is_about_the_data
from trainway.recipes.annotated.data.exports import Export
from trainway.recipes.annotated.data.names import folder_of, split_of_path, subject_of
from trainway.recipes.annotated.data.source import Source
from trainway.recipes.image.data import class_folders, label_exports
from trainway.recipes.image.data.image_files import has_image_suffix
from trainway.recipes.image.data.image_labels import SHARD
from trainway.recipes.image.data.image_lists import open_image_table

OF_BOXES = re.compile(r"[xy] ?(min|max|[12])|.*box.*")
ROWS_TRIED, TABLES_TRIED = 20, 20


def folder_classes(images: Collection[str]) -> set[str]:
    """Return the classes that these images' folders give. Splits and folders like `images` are none."""
    try:
        samples = class_folders.read(images, held_out=True).samples
    except BadInput:
        return set()
    pairs = {(one.label, folder_of(one.path).rpartition("/")[2]) for one in samples}
    names = {
        label
        for label, parent in pairs
        if subject_of(parent) and not (split_of_path(label) or SHARD.fullmatch(label))
    }
    return names if len(names) > 1 else set()


def are_tagged(export: Export) -> bool:
    """Tell whether the labelling tool has given most images a label as a whole."""
    return 2 * export.tagged > len(export.images)


def has_label_table(source: Source, any_column: bool, read: Collection[str] = ()) -> bool:
    """Tell whether a table or a list gives the images labels, other than the files that were `read`.

    Without `any_column`, only a column with a name like `label` counts.
    """
    names = (
        name
        for name in source.listing
        if (is_table(name) or name.lower().endswith(".txt"))
        and not (name in read or is_about_the_data(name) or source.partners.find(name))
    )
    for name in sorted(names, key=lambda name: not is_table(name))[:TABLES_TRIED]:
        with suppress(BadInput):
            table = label_exports.read_export(name, source.listing, source.encoding)
            if table is None and is_table(name):
                table = open_image_table(
                    Path(source.listing[name].path), name, None, source.encoding
                )
            if table and _labels_images(table, source, any_column):
                return True
    return False


def _labels_images(table: Table, source: Source, any_column: bool) -> bool:
    if any(OF_BOXES.fullmatch(key_of(column)) for column in table.columns):
        return False
    if not (files := source.finder.column_in(table)):
        return False
    columns = [
        c for c in table.columns if c != files and (any_column or key_of(c) in USUAL_COLUMNS)
    ]
    cells = (row[column] for _, row in islice(table.rows, ROWS_TRIED) for column in columns)
    # A cell with braces holds regions.
    return any(labels_in(cell) and not ("{" in cell or has_image_suffix(cell)) for cell in cells)
