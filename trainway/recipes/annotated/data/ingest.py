"""Taking a source of images with boxes or masks into the store."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from trainway.core.errors import BadInput
from trainway.data.labels import tags
from trainway.data.labels.label_cells import label_key
from trainway.data.report import input_counts
from trainway.data.report.findings import SkipReason
from trainway.data.sources.listing import Listing
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import File, Manifest
from trainway.data.store.samples import Sample
from trainway.recipes.annotated.data import copies, figures, layout, splits, stored, targets
from trainway.recipes.annotated.data.account import Account, Remark
from trainway.recipes.annotated.data.canvases import Placed, find_canvases
from trainway.recipes.annotated.data.exports import AnnotatedImage, Export
from trainway.recipes.annotated.data.formats import class_tables, coco
from trainway.recipes.annotated.data.mask_values import MaskSummary, summarise_mask
from trainway.recipes.annotated.data.orientation import OrientedSummary, summarise_oriented
from trainway.recipes.annotated.data.selection import select_images
from trainway.recipes.annotated.data.source import Source
from trainway.recipes.annotated.data.stored import AnnotatedColumns
from trainway.recipes.annotated.data.targets import AllTargets
from trainway.recipes.annotated.drawing import BACKGROUND
from trainway.recipes.image.data import survey

MASK_ROLE = " mask"
FORMATS = "COCO, YOLO, Pascal VOC, the exports of CVAT and Label Studio, and images/ beside masks/"
ADVICE = {
    SkipReason.UNREADABLE: "Add or replace them, or remove their annotations.",
    SkipReason.AMBIGUOUS: "Keep one set of annotations, or one mask, for each image.",
    SkipReason.UNLABELLED: "Annotate or remove them, or set data.read_as.unannotated=skip.",
}


def ingest(listing: Listing, context: IngestContext, task: str, for_masks: bool) -> Manifest:
    """Read, check and store a source's images with their boxes or masks, and return their manifest.

    Raises:
        BadInput: If it has no such annotations, or too many are faulty.
    """
    data, findings, source = context.data, context.findings, Source(listing, context.data.encoding)
    export = _choose_export(source, for_masks, context)
    findings.warnings += export.warnings
    account = Account(export, findings)
    given = splits.assign_splits(export, source, for_masks, context)
    images = select_images(export, source, given, account, context)
    images, masks, mask_files = _keep_masks(images, listing, account, context)
    images, summaries, image_files = _keep_images(images, listing, account, context)
    context.workers.close()  # which frees their memory, and their nodes
    placed = find_canvases(images, summaries, account, data)
    input_counts.require_few_lost(findings, len(placed), "images", ADVICE)
    if not placed:
        raise BadInput(
            "None of the annotated images can be used.",
            ADVICE[SkipReason.UNREADABLE],
            code="source.no_usable_files",
        )
    found = _find_targets(placed, masks, source, for_masks, account, context)
    context.report["inputs"] = {"annotations": account.close()}
    by_image = {one["image"]: given.by_image[one["image"]] for one in found.samples}
    by_image = splits.with_training_split(by_image, context)
    samples = [
        Sample(one["image"], None, tags.to_label(figures.classes_in(one)), by_image[one["image"]])
        for one in found.samples
    ]
    _require_objects(samples, for_masks, context)
    _report(found, for_masks, account, context)

    files = {sample.path: image_files[sample.path] for sample in samples}
    seen = [summaries[sample.path].image for sample in samples]
    sketches = copies.sketch_targets(found.samples)
    context.traits |= copies.as_trait(sketches)
    confirm = partial(copies.confirm_copies, sketches=sketches)
    survey.note_duplicates_and_sizes(samples, files, seen, context, confirm)
    files |= {one.file: mask_files[one.file] for one, _ in placed if one.is_mask}
    files[stored.NAME] = context.keep_derived(stored.to_lines(found.header, found.samples))
    columns: AnnotatedColumns = {"task": task, "has_targets": True}
    if ids := _category_ids(export, found.classes):
        columns["category_ids"] = ids
    if levels := survey.levels_entry(seen, context):
        columns["levels"] = levels["levels"]
    return Manifest(context.kind.name, files, samples, found.classes, columns)


def _choose_export(source: Source, for_masks: bool, context: IngestContext) -> Export:
    exports = layout.read_exports(source, context.data)
    if not source.images:
        raise BadInput(
            "The source holds no images.",
            "Give the folder or the archive that holds both the images and their annotations.",
            code="annotation.no_images",
        )
    if not exports and coco.list_images(source.listing, source.encoding):
        raise BadInput(
            "The source's COCO files list images, but no objects.",
            "A model is trained and scored only where there are some. Add images that have objects.",
            code="annotation.no_objects",
        )
    if not exports:
        raise BadInput(
            "The source's images have no boxes, outlines or masks in a known format.",
            f"Trainway reads {FORMATS}. For images with a class as a whole, use recipe: image.",
            code="annotation.none_found",
        )
    if for_masks:
        usable = [e for e in exports if e.has_masks or any(one.has_outline for one in e.shapes)]
        if not usable:
            raise BadInput(
                f"The source's annotations ({exports[0].format}) have no outlines or masks to segment by.",
                "For boxes, use recipe: detection.",
                code="annotation.no_outlines",
            )
    elif not (usable := [export for export in exports if not export.has_masks]):
        raise BadInput(
            "The source has masks, which do not tell objects apart, and no boxes.",
            "Use recipe: segmentation.",
            code="annotation.no_boxes",
        )
    export = layout.choose_export(usable, context.data)
    for other in (other for other in exports if other is not export):
        for name in sorted({*other.files, *(one.file for one in other.images)}):
            if not name.lower().endswith((".yaml", ".yml")) and not class_tables.FILE.search(name):
                context.findings.skip(
                    name, f"the annotations are read from {export.format}", SkipReason.NOT_DATA
                )
    return export


def _keep_masks(
    images: list[AnnotatedImage], listing: Listing, account: Account, context: IngestContext
) -> tuple[list[AnnotatedImage], dict[str, MaskSummary], dict[str, File]]:
    """Store any mask files, and return the images that are left, and the masks' summaries and files."""
    wanted = {one.file: listing[one.file] for one in images if one.is_mask}
    files, unreadable = context.keep_samples(wanted, summarise_mask, MASK_ROLE)
    masks = {
        name: MaskSummary.from_bytes(context.summary_of(file, MASK_ROLE) or b"")
        for name, file in files.items()
    }
    for one in images:
        if one.file in unreadable:
            account.leave_out_image(
                [one], f"its mask {one.file}: {unreadable[one.file]}", SkipReason.UNREADABLE
            )
        elif one.is_mask:
            one.size = masks[one.file].size
            one.shows_upright |= masks[one.file].is_oriented
    return [one for one in images if one.file not in unreadable], masks, files


def _keep_images(
    images: list[AnnotatedImage], listing: Listing, account: Account, context: IngestContext
) -> tuple[list[AnnotatedImage], dict[str, OrientedSummary], dict[str, File]]:
    """Store the images, and return those that can be read, with their summaries and files."""
    wanted = {str(one.image): listing[str(one.image)] for one in images}
    files, unreadable = context.keep_samples(wanted, summarise_oriented)
    for one in images:
        if one.image in unreadable:
            account.leave_out_image([one], unreadable[one.image], SkipReason.UNREADABLE)
    summaries = {
        name: OrientedSummary.from_bytes(context.summary_of(file) or b"")
        for name, file in files.items()
    }
    return [one for one in images if one.image in files], summaries, files


def _find_targets(
    placed: Sequence[Placed],
    masks: dict[str, MaskSummary],
    source: Source,
    for_masks: bool,
    account: Account,
    context: IngestContext,
) -> AllTargets:
    if not for_masks:
        return targets.from_boxes(placed, account, context.data)
    if not masks:
        return targets.from_outlines(placed, account, context.data)
    table, files = class_tables.find_table(source)
    context.findings.tables_read.update(files)
    return targets.from_masks(placed, masks, table, account, context.data)


def _require_objects(samples: Sequence[Sample], for_masks: bool, context: IngestContext) -> None:
    """Refuse data whose training images have nothing to learn, and held-out data without a box."""
    labels = {one.label for one in samples if context.held_out or one.split == "train"}
    classes = {name for label in labels for name in tags.tags_of(label)}
    if not classes or (for_masks and len(classes) < 2 and not context.held_out):
        seen = f"only the class {min(classes)}, and need two" if classes else "no object"
        raise BadInput(
            f"The {'images' if context.held_out else 'training images'} have {seen}.",
            "Check the export.",
            code="label.too_few_classes",
        )


def _report(found: AllTargets, for_masks: bool, account: Account, context: IngestContext) -> None:
    empty = sum(
        figures.classes_in(one).keys() <= {BACKGROUND if for_masks else ""} for one in found.samples
    )
    remarks = {
        remark.value: account.remarks[remark] for remark in Remark if account.remarks[remark]
    }
    facts: dict[str, str | int | dict[str, int]] = {
        "among_those_used": remarks,
        "format": account.export.format,
        "images_without_objects": empty,
    }
    if for_masks:
        context.report["by_class"], unlabelled = figures.count_pixels(found)
        facts["unlabelled_pixels"] = f"{unlabelled:.3g}%"
    else:
        context.report["by_class"] = figures.count_objects(found)
    context.report["facts"] = facts
    if 2 * empty > len(found.samples):
        context.findings.warnings.append(
            f"{empty:,} of {len(found.samples):,} images have no objects. Remove any that are only not annotated yet."
        )


def _category_ids(export: Export, classes: list[str]) -> dict[str, int]:
    """Return the id of each class, which its category may spell in another way."""
    ids = {label_key(name): id for name, id in export.category_ids.items()} | export.category_ids
    found = ((name, ids.get(name, ids.get(label_key(name)))) for name in classes)
    return {name: id for name, id in found if id is not None}
