"""Choosing the images that become samples, and reporting the others."""

from __future__ import annotations

from trainway.data.questions import ask
from trainway.data.report.findings import SkipReason
from trainway.data.store.context import IngestContext
from trainway.recipes.annotated.data.account import Account
from trainway.recipes.annotated.data.exports import AnnotatedImage, Export, Fault
from trainway.recipes.annotated.data.names import folder_of
from trainway.recipes.annotated.data.source import Source
from trainway.recipes.annotated.data.splits import Splits

TOPIC = "unannotated"


def select_images(
    export: Export, source: Source, splits: Splits, account: Account, context: IngestContext
) -> list[AnnotatedImage]:
    """Return what annotates each image that becomes a sample, in the order of their names.

    Raises:
        Question: If most images lack their file of annotations.
    """
    by_image: dict[str, list[AnnotatedImage]] = {}
    for one in export.images:
        if one.image:
            by_image.setdefault(one.image, []).append(one)
        else:
            account.leave_out_file(one, one.problem, SkipReason.UNREADABLE)
    annotated = {
        splits.by_image.get(name)
        for name, some in by_image.items()
        if any(one.count for one in some)
    }
    folders = set(map(folder_of, by_image))
    chosen, without_file, unused = [], [], []
    for name in source.images:
        entries, split = by_image.get(name, []), splits.by_image.get(name)
        is_expected = export.without_file and (splits.are_listed or folder_of(name) in folders)
        if not (entries or is_expected):
            reason = "nothing annotates it"
        elif split is None:
            reason = "no split lists it"
        elif split not in annotated and (split != "train" or context.held_out):
            reason = f"{split} has no annotations"
        elif entries:
            chosen += _settle(entries, account)
            continue
        else:
            without_file.append(name)
            continue
        unused.append(f"{name} ({reason})")
        if entries:
            account.leave_out_image(entries, reason, SkipReason.TO_PREDICT)
        else:
            context.findings.skip(name, reason, SkipReason.TO_PREDICT)
    if unused:
        context.findings.warnings.append(
            f"{len(unused):,} of {len(source.images):,} images are not used, such as {unused[0]}."
        )
    chosen += _without_file(without_file, len(chosen), export, context)
    return sorted(chosen, key=lambda one: str(one.image))


def _settle(entries: list[AnnotatedImage], account: Account) -> list[AnnotatedImage]:
    """Keep one of the entries for an image if they agree, and else none."""
    first, *others = entries
    if problem := next((one.problem for one in entries if one.problem), ""):
        account.leave_out_image(entries, problem, SkipReason.UNREADABLE)
        return []
    for other in others:
        if other.is_mask or _content_of(other) != _content_of(first):
            reason = f"{first.file} and {other.file} annotate it differently"
            account.leave_out_image(entries, reason, SkipReason.AMBIGUOUS)
            return []
    for other in others:
        account.leave_out_file(
            other, f"it annotates {other.image} again", SkipReason.REPEATED, Fault.REPEATED
        )
    return [first]


def _content_of(one: AnnotatedImage) -> list[str]:
    return sorted(
        str((a.label, a.box, [part.tolist() for part in a.polygons])) for a in one.annotations
    )


def _without_file(
    names: list[str], annotated: int, export: Export, context: IngestContext
) -> list[AnnotatedImage]:
    """Decide whether the images without a file of their own have no objects, or are not annotated yet."""
    if not names:
        return []
    what = "mask" if export.has_masks else "file of annotations"
    text = (
        f"{len(names):,} of {len(names) + annotated:,} images have no {what}, such as {names[0]}."
    )
    choices = {"skip": "they are not annotated"}
    if not export.has_masks:
        choices["empty"] = "they have no objects"
    findings = context.findings
    if len(names) > max(1, annotated) or context.data.read_as.get(TOPIC, "").casefold() in choices:
        are_empty = (
            ask(context.data, TOPIC, text, choices, code="annotation.many_unannotated") == "empty"
        )
        outcome = SkipReason.TO_PREDICT
    else:
        are_empty, outcome = export.without_file == "empty", SkipReason.UNLABELLED
        if are_empty:
            advice = f"If they are not annotated yet, set data.read_as.{TOPIC}=skip."
            findings.warnings.append(f"{text} They count as having no objects. {advice}")
    if are_empty:
        return [AnnotatedImage("", name) for name in names]
    for name in names:
        findings.skip(name, f"it has no {what}", outcome)
    return []
