"""Choosing where images take their labels from: their folders, tables beside them, or both."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.data.formats.table import Row, key_of
from trainway.data.formats.table_files import is_table
from trainway.data.labels.label_cells import label_key
from trainway.data.labels.labelled_tables import LabelledTable
from trainway.data.questions import Question
from trainway.data.report.findings import Findings, SkipReason
from trainway.data.sources.listing import Listing, is_about_the_data, split_named_in
from trainway.data.store.context import IngestContext
from trainway.data.store.samples import Sample
from trainway.recipes.image.data import class_folders, image_lists, label_exports, split_lists
from trainway.recipes.image.data.class_folders import Folders
from trainway.recipes.image.data.image_finder import Finder
from trainway.recipes.image.data.image_lists import ImageList
from trainway.recipes.image.data.submissions import without_submissions

BY_FOLDER = "folder"  # as `data.label`
NOT_TO_BE_LABELLED = re.compile(r"(^|/)[^/]*(test|pred|unlabell?ed|no_label|infer)[^/]*/", re.I)
METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # as Hugging Face calls it
SHARD = re.compile(r"(part|shard|batch|chunk|images?|imgs?|data)[ _-]?\d+", re.I)


@dataclass
class LabelledImages:
    """A source's labelled samples and their image files, with where the labels came from."""

    samples: list[Sample]
    images: Listing
    from_rows: set[str] = field(default_factory=set)  # the images that a table's row labels
    by_folder: bool = False


def read(listing: Listing, images: Listing, context: IngestContext) -> LabelledImages:
    """Label and split a source's images.

    `images` is the part of `listing` that holds images.
    """
    found = _label_images(listing, images, context)
    if images and not context.held_out and all(one.split == "train" for one in found.samples):
        found.samples = split_lists.apply_split_lists(found.samples, listing, images, context)
    return found


def read_cells(listing: Listing, images: Listing, context: IngestContext) -> dict[str, Row]:
    """Return, by image, what the source's tables say about it besides its name and label."""
    data, finder = context.data, _finder_for(listing, images)
    cells: dict[str, Row] = {}
    for name in listing:
        if name in images or not is_table(name) or is_about_the_data(name):
            continue
        with suppress(BadInput):  # The reader of labels has reported it.
            label = None if data.label == BY_FOLDER else data.label
            table = image_lists.open_image_table(
                Path(listing[name].path), name, label, data.encoding
            )
            if column := finder.column_in(table):
                listed = ImageList(table, column, None, False)
                others = [one for one in listed.other_columns if key_of(one) != key_of(label or "")]
                for image, row in _cells_by_image(listed, finder).items():
                    cells.setdefault(image, {}).update((one, row[one]) for one in others)
    return cells


def _finder_for(listing: Listing, images: Listing) -> Finder:
    """Build the finder for the images that a source's tables name.

    A table that was given by itself may name files anywhere; one in a folder or archive may not.
    """
    first = next(iter(listing.values()), None)
    is_alone = len(listing) == 1 and not images and first is not None and not first.is_managed
    return Finder(Path(first.path).parent if first and is_alone else images)


def _label_images(listing: Listing, images: Listing, context: IngestContext) -> LabelledImages:
    data, findings = context.data, context.findings
    finder = _finder_for(listing, images)
    is_alone = isinstance(finder.among, Path)
    others = {name: entry for name, entry in listing.items() if name not in images}
    if data.label == BY_FOLDER and images and not data.multi_label:
        return _from_folders(class_folders.read(images, context.held_out), [], finder, context)
    lists = image_lists.find(others, finder, context)
    unmatched = [] if lists or context.held_out else _unmatched(others, images)
    if not (is_alone or context.held_out):
        lists = without_submissions(lists, finder, findings)
    if data.multi_label and not lists:
        cause = "data.multi_label needs a table that names the images and their labels."
        raise BadInput(
            " ".join([cause, *unmatched]),
            "A folder gives an image only one label.",
            code="image.no_label_table",
        )
    if not (lists and (data.has_labels or is_alone)):
        try:
            folders = class_folders.read(images, context.held_out)
        except BadInput as error:
            if not (lists and images):
                # A file of labels that could not be read is the likelier cause.
                raise BadInput(
                    " ".join([error.cause, *unmatched, *findings.warnings[-3:]]),
                    error.advice,
                    code=error.code,
                ) from None
        else:
            has_classes = len({sample.label for sample in folders.samples}) > 1
            if unmatched and not has_classes:
                cause = " ".join([*unmatched, *findings.warnings[-3:]])
                raise BadInput(
                    cause,
                    "Write each image's file name in a column of the table.",
                    code="image.no_file_column",
                )
            if has_classes:
                lists = _with_metadata_as_labels(lists, folders)
            if not lists or (
                has_classes and not _tables_overrule_folders(lists, folders, finder, findings)
            ):
                return _from_folders(folders, lists, finder, context)
    samples, listed = image_lists.read(_with_labels(lists), finder, context)
    _skip_unlisted([name for name in images if name not in listed], findings)
    return LabelledImages(samples, listed, set(listed))


def _unmatched(others: Listing, images: Listing) -> list[str]:
    """Describe the tables of a source in which none names an image, for an error's message."""
    tables = [name for name in others if is_table(name) and not is_about_the_data(name)]
    if not (tables and images):
        return []
    return [f"No column of {' or '.join(tables[:3])} names the images, such as {min(images)}."]


def _with_metadata_as_labels(lists: list[ImageList], folders: Folders) -> list[ImageList]:
    """Take the labels from Hugging Face's metadata, under any name, where the folders are no classes."""
    metadata = [
        one
        for one in lists
        if posixpath.basename(one.table.name) in METADATA and one.file_column == "file_name"
    ]
    are_shards = all(SHARD.fullmatch(sample.label) for sample in folders.samples)
    if not (metadata and are_shards) or any(one.is_explicit for one in lists):
        return lists
    cells = Counter(
        row[one.label_column] for one in metadata if one.label_column for _, row in one.table.rows
    )
    if 1 < len(cells) <= cells.total() / 2:
        return [
            replace(one, is_explicit=one in metadata and bool(one.label_column)) for one in lists
        ]
    raise Question(
        f"Folders like {folders.samples[0].label} are hardly classes, and it is not clear "
        f"which column of {metadata[0].table.name} labels the images.",
        "data.label",
        _as_choices(metadata[0]) | {BY_FOLDER: "the folders are the classes"},
        code="label.ambiguous_column",
    )


def _with_labels(lists: list[ImageList]) -> list[ImageList]:
    found = [one for one in lists if one.is_explicit] or [one for one in lists if one.label_column]
    if not found:
        table = max(lists, key=lambda one: len(one.other_columns))
        cause = (
            f"{table.table.name} names the images, but it is not clear which column labels them."
        )
        if table.other_columns:
            raise Question(cause, "data.label", _as_choices(table), code="label.ambiguous_column")
        raise BadInput(cause, class_folders.LAYOUT, code="label.ambiguous_column")
    return found


def _as_choices(one: ImageList) -> dict[str, str]:
    return dict.fromkeys(one.other_columns[:30], "that column has the labels")


def _skip_unlisted(names: list[str], findings: Findings) -> None:
    """Report the images that no table labels.

    Labelling part of a pool is usual, so they have no limit.
    """
    for name in names:
        findings.skip(name, "no table gives it a label", SkipReason.TO_PREDICT)
    if names:
        findings.warnings.append(
            f"{len(names):,} images have no label in a table and are left out, such as {names[0]}."
        )


def _cells_by_image(one: ImageList, finder: Finder) -> dict[str, dict[str, str]]:
    table = one.table
    found = ((finder.find(row[one.file_column], table.name), row) for _, row in table.rows)
    return {image[0]: row for image, row in found if not isinstance(image, str)}


def _tables_overrule_folders(
    lists: list[ImageList], folders: Folders, finder: Finder, findings: Findings
) -> bool:
    """Tell whether the tables' labels overrule the folders, as they do where those are no classes.

    Raises:
        Question: If a table's labels differ from folders that may be classes.
    """
    labels = {sample.path: sample.label for sample in folders.samples}
    covered: set[str] = set()
    pairs: dict[str, Counter[tuple[str, str]]] = {}  # by column, of a folder and a cell
    headed = [one for one in lists if one.is_explicit or one.table.header != ["file", "label"]]
    headed = headed or [one for one in lists if _labels_several_folders(one, labels, finder)]
    explicit = [one for one in headed if one.is_explicit]
    for one in explicit or headed:
        for name, row in _cells_by_image(one, finder).items():
            if name in labels:
                covered.add(name)
                for column in [str(one.label_column)] if explicit else one.other_columns:
                    pairs.setdefault(column, Counter())[labels[name], label_key(row[column])] += 1
    are_shards = bool(explicit) and all(SHARD.fullmatch(labels[name]) for name in covered)
    if not pairs or (not are_shards and any(map(_is_one_to_one, pairs.values()))):
        return False
    table = (explicit or headed)[0].table.name
    # As when the table labels what is in `images`, and there are `masks` beside that.
    are_no_classes = {labels[name].casefold() for name in covered} <= class_folders.WRAPPERS
    if explicit and (are_no_classes or are_shards):
        findings.warnings.append(
            f"The labels come from {table}, which differs from the folders. "
            f"To use the folders, set data.label={BY_FOLDER}."
        )
        return True
    if explicit or headed[0].table.header == label_exports.COLUMNS:
        choices = dict.fromkeys(pairs, f"the labels are in {table}")
        raise Question(
            f"{table} labels the images otherwise than their folders do.",
            "data.label",
            choices | {BY_FOLDER: "the folders are the classes"},
            code="image.table_or_folders",
        )
    findings.warnings.append(
        f"The labels come from the folders, though {table} names the images too. "
        f"To use it, set data.label to one of: {', '.join(list(pairs)[:30])}."
    )
    return False


def _labels_several_folders(one: ImageList, folders: dict[str, str], finder: Finder) -> bool:
    """Tell whether a list labels the images of several folders.

    Other lists without a header only name files, or give the boxes of one class.
    """
    rows = _cells_by_image(one, finder)
    return len({folders[name] for name in rows if name in folders and rows[name]["label"]}) > 1


def _is_one_to_one(pairs: Counter[tuple[str, str]]) -> bool:
    return len(pairs) == len({folder for folder, _ in pairs}) == len({cell for _, cell in pairs})


def _from_folders(
    folders: Folders, lists: list[ImageList], finder: Finder, context: IngestContext
) -> LabelledImages:
    """Label images by their folders.

    Tables can still label the images that are in no class folder, and give the splits.
    """
    findings = context.findings
    folders = class_folders.settle(folders, context.data)
    samples, unlabelled = folders.samples, dict(folders.unlabelled)
    if not (folders.has_splits or context.held_out or split_lists.are_ignored(context.data)):
        samples = _with_listed_splits(samples, lists, finder, context)
    classes = {label_key(sample.label): sample.label for sample in samples}
    filling = [one for one in lists if unlabelled and _labels_only(one, unlabelled, finder)]
    listed = image_lists.read(filling, finder, context)[0] if filling else []
    for sample in listed:
        label = classes.get(label_key(sample.label))
        if label is None:
            raise BadInput(
                f"{filling[0].table.name} gives {sample.path} the label {sample.label}, "
                "which is none of the class folders.",
                "Write the folders' names there, or move these images into class folders.",
                code="label.no_such_class",
            )
        samples.append(
            sample._replace(label=label, split=unlabelled.pop(sample.path) or sample.split)
        )
    for name, split in unlabelled.items():
        reason = "not in a class folder" if split else "not in a train, val or test folder"
        is_meant = split == "test" or NOT_TO_BE_LABELLED.search(name)
        findings.skip(name, reason, SkipReason.TO_PREDICT if is_meant else SkipReason.UNLABELLED)
    assert not isinstance(finder.among, Path)
    images = {sample.path: finder.among[sample.path] for sample in samples}
    return LabelledImages(samples, images, {sample.path for sample in listed}, by_folder=True)


def _labels_only(one: ImageList, images: dict[str, str], finder: Finder) -> bool:
    rows = _cells_by_image(one, finder) if one.label_column else {}
    has_labels = any(row[str(one.label_column)].strip() for row in rows.values())
    return has_labels and all(name in images for name in rows)


def _with_listed_splits(
    samples: list[Sample], lists: list[ImageList], finder: Finder, context: IngestContext
) -> list[Sample]:
    """Split samples by a table's split column, or by the name of a list such as `test.txt`."""
    findings, unmatched = context.findings, []
    splits: dict[str, str] = {}
    for one in lists:
        table = LabelledTable(
            one.table, None, split_named_in(Path(one.table.name).name), None, context.data
        )
        if table.split == "train" and not table.split_columns.by_column:
            continue
        for row in table.rows():
            found = finder.find(row.cells[one.file_column], table.name)
            if row.split == "train":
                continue
            if isinstance(found, str):
                unmatched.append(f"Line {row.line} of {table.name} names no single image")
            else:
                splits[found[0]] = row.split
                source = table.name
    if unmatched and splits:
        listed = {name for one in lists for name in _cells_by_image(one, finder)}
        split_lists.confirm_unlisted(context.data, unmatched, {s.path for s in samples} - listed)
    held = sum(sample.path in splits for sample in samples)
    if held == len(samples):
        findings.warnings.append(
            f"Tables such as {source} do not give the splits, since they leave nothing to train on."
        )
    if not 0 < held < len(samples):
        return samples
    findings.warnings.append(
        f"{held:,} images are held out because tables such as {source} say so."
    )
    return [sample._replace(split=splits.get(sample.path, "train")) for sample in samples]
