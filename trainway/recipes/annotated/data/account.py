"""Accounting for each annotation of a source: it is used, or the report says why it is left out."""

from __future__ import annotations

from collections import Counter
from enum import Enum

from trainway.core.errors import BadInput
from trainway.data.report.findings import EXAMPLES_KEPT, Findings, SkipReason
from trainway.data.report.input_counts import WARNING_SHARE, balance_counts
from trainway.data.report.schema import InputCounts
from trainway.recipes.annotated.data.exports import AnnotatedImage, Annotation, Export, Fault

LOSSES = (Fault.NO_AREA, Fault.OUTSIDE, Fault.NO_CLASS, Fault.MALFORMED, Fault.UNKNOWN_IMAGE)
LIMIT = 0.1  # of the annotations, for all of `LOSSES` together
MAX_LISTED = 1000  # of each fault


class Remark(str, Enum):
    """Something to know about an annotation that is used."""

    CLIPPED = "clipped to the image"
    CROWD = "crowds"
    ROTATED = "rotated, and read as their upright bounds"
    OUTLINED = "outlines, read as their bounds"
    FILLED = "boxes, filled as outlines"
    KEYPOINTS = "with keypoints, which are ignored"
    TURNED = "turned upright with their image"
    SCALED = "scaled to their image"


class Account:
    """The counts of an export's annotations. It lists what is left out in the `findings`."""

    def __init__(self, export: Export, findings: Findings) -> None:
        self.export, self.findings = export, findings
        self.total = sum(one.count for one in export.images) + len(export.strays)
        self.used = 0
        self.left_out: Counter[Fault] = Counter()
        self.remarks: Counter[Remark] = Counter()
        self._examples: list[str] = []
        self._skipped_files: set[str] = set()
        for file, annotation in export.strays:
            self.leave_out(AnnotatedImage(file, None), annotation, Fault.UNKNOWN_IMAGE)

    def use(self, remarks: dict[Remark, bool]) -> None:
        """Count an annotation that is used, with those of the remarks that are true of it."""
        self.used += 1
        self.remarks.update(remark for remark, is_true in remarks.items() if is_true)

    def leave_out(self, one: AnnotatedImage, annotation: Annotation, fault: Fault) -> None:
        """Count an annotation that is left out, while its image stays."""
        self.left_out[fault] += 1
        of_image = f" of {one.image}" if one.image and not self.export.without_file else ""
        path = f"{one.file}, {annotation.place}{of_image}"
        if self.left_out[fault] <= MAX_LISTED:
            self.findings.skipped.append({"path": path, "reason": fault.value})
        if fault in LOSSES and len(self._examples) < EXAMPLES_KEPT:
            self._examples.append(f"{path} ({fault.value})")

    def leave_out_file(
        self,
        one: AnnotatedImage,
        reason: str,
        outcome: SkipReason,
        fault: Fault = Fault.IMAGE_LEFT_OUT,
    ) -> None:
        """Count all that a file says about an image as left out, and report that."""
        self.left_out[fault] += one.count
        if self.export.without_file:
            self.findings.skip(one.file, reason, outcome)
            self._skipped_files.add(one.file)
        else:
            self.findings.skip_row(one.file, reason, outcome)

    def leave_out_image(
        self, entries: list[AnnotatedImage], reason: str, outcome: SkipReason
    ) -> None:
        """Report an image that is left out, with all that annotates it."""
        self.findings.skip(str(entries[0].image), reason, outcome)
        for one in entries:
            if self.export.without_file and one.file:
                self.leave_out_file(one, "its image is left out", SkipReason.NOT_DATA)
            else:
                self.left_out[Fault.IMAGE_LEFT_OUT] += one.count

    def close(self) -> InputCounts:
        """Mark the files that were read, and return the counts, which must balance.

        Raises:
            BadInput: If too many annotations are faulty. A single one is always allowed.
        """
        files = self.export.files | {one.file for one in self.export.images}
        self.findings.tables_read |= files - self._skipped_files
        lost = sum(self.left_out[fault] for fault in LOSSES)
        loss = f"{lost:,} of {lost + self.used:,} annotations are faulty"
        if lost > max(1, LIMIT * (lost + self.used)):
            raise BadInput(
                f"{loss}, which is over the limit of {LIMIT:.0%}: {', '.join(self._examples)}.",
                f"Correct or remove them, and check that they are written as {self.export.format} has it.",
                code="annotation.too_many_left_out",
            )
        warn = self.findings.warnings.append
        if lost > WARNING_SHARE * (lost + self.used):
            warn(f"{loss} and are left out, such as {self._examples[0]}.")
        if count := self.left_out[Fault.OTHER_SHAPE]:
            warn(f"Points, lines and other shapes that enclose nothing are left out: {count:,}.")
        if count := self.remarks[Remark.ROTATED]:
            warn(f"Rotated boxes are read as their upright bounds: {count:,}.")
        left_out = {fault.value: self.left_out[fault] for fault in Fault}
        return balance_counts("annotations", self.total, self.used, left_out)
