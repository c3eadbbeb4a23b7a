"""Taking a source of labelled images into the store."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator

from trainway.core.errors import BadInput
from trainway.data.report import input_counts
from trainway.data.report.findings import Findings, SkipReason
from trainway.data.sources.listing import Listing
from trainway.data.splits import metadata
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import File, Manifest, classes_of
from trainway.recipes.image.data import (
    class_folders,
    idx,
    image_files,
    image_labels,
    image_parquet,
    survey,
)
from trainway.recipes.image.data.image_labels import LabelledImages
from trainway.recipes.image.data.summaries import ImageSummary, summarise_image


def ingest(listing: Listing, context: IngestContext) -> Manifest:
    """Label, check and store a source's images, and return their manifest."""
    data, findings = context.data, context.findings
    if pairs := idx.pairs(listing):
        return _from_idx({name: listing[name] for pair in pairs.values() for name in pair}, context)
    images = {name: listing[name] for name in image_files.images_in(listing)}
    parquets = {n: e for n, e in listing.items() if image_parquet.image_column(e.path, n)}
    if parquets and len(images) <= len(parquets):  # A dataset's page may have a picture.
        samples, embedded, cells = image_parquet.read(parquets, context)
        found = LabelledImages(samples, embedded, set(embedded))
    else:
        found = image_labels.read(listing, images, context)
        cells = image_labels.read_cells(listing, images, context)
    samples = found.samples
    others = context.keep(_companions(found, listing, findings)) if found.by_folder else {}
    files, unreadable = context.keep_samples(found.images, summarise_image)
    context.workers.close()  # which frees their memory, and their nodes
    for name, reason in unreadable.items():
        if name not in listing:
            findings.skip_row(name, reason, SkipReason.UNREADABLE)
            continue
        findings.skip(name, reason)
        findings.rows_left_out[SkipReason.IMAGE_UNREADABLE] += name in found.from_rows
    context.rows_used = len(found.from_rows - set(unreadable))
    samples = [sample for sample in samples if sample.path in files]
    input_counts.require_few_lost(findings, len(samples), "images")
    advice = class_folders.LAYOUT if found.by_folder else ""
    classes = classes_of(samples, advice, context.held_out, data.multi_label)
    summaries = _summaries((files[sample.path] for sample in samples), context)
    survey.note_duplicates_and_sizes(samples, files, summaries, context)
    context.metadata = metadata.collect((cells.get(s.path, {}) for s in samples), data.group)
    columns = (
        survey.levels_entry(_summaries(files.values(), context), context) | context.task_entry()
    )
    return Manifest("images", files | others, samples, classes, columns)


def _from_idx(listing: Listing, context: IngestContext) -> Manifest:
    if context.data.has_labels or context.data.group_rule:
        raise BadInput(
            "IDX files have no columns or paths for data.label and data.group.",
            code="image.idx_has_no_columns",
        )
    files = context.keep(listing)
    samples = idx.samples({name: context.path(name, file) for name, file in files.items()})
    context.findings.rows_read = len(samples)
    return Manifest("images", files, samples, classes_of(samples, "", context.held_out))


def _companions(found: LabelledImages, listing: Listing, findings: Findings) -> Listing:
    """Find the files outside the class folders, like a licence or a table of labels, which are kept.

    Any other file in a class folder was meant as a sample, unless it is text or goes with an
    image.
    """
    image_folders = {posixpath.dirname(name) for name in found.images}
    named = {skipped["path"] for skipped in findings.skipped}
    others = [name for name in listing if name not in found.images and name not in named]
    stems = set(map(image_files.without_suffix, found.images)) if others else set()
    companions = {}
    for name in others:
        stem = image_files.without_suffix(name)
        if posixpath.dirname(name) not in image_folders and not _is_unsupported_picture(
            name, image_folders
        ):
            companions[name] = listing[name]
        elif name in findings.tables_read:
            continue
        elif stem in stems or stem in found.images or image_files.is_document(name):
            findings.skip(name, "not an image", SkipReason.NOT_DATA)
        else:
            findings.skip(name, "not an image in a known format")
    return companions


def _is_unsupported_picture(name: str, image_folders: set[str]) -> bool:
    """Tell whether a file is a picture of an unsupported format, in a folder beside the class folders."""
    if not image_files.is_unsupported(name) or "/" not in name:
        return False
    parent = posixpath.dirname(posixpath.dirname(name))
    return any(posixpath.dirname(folder) == parent for folder in image_folders)


def _summaries(files: Iterable[File], context: IngestContext) -> Iterator[ImageSummary]:
    return map(ImageSummary.from_bytes, filter(None, map(context.summary_of, files)))
