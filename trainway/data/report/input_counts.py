"""Accounting for each file and row of a source: it is a sample, or the report says why it was skipped."""

from __future__ import annotations

from collections.abc import Mapping

from trainway.core.errors import BadInput, TrainwayError
from trainway.data.labels import tags
from trainway.data.report.findings import Findings, SkipReason
from trainway.data.report.schema import InputCounts
from trainway.data.sources.listing import Listing, is_about_the_data
from trainway.data.store.manifest import Manifest

LIMITS = {
    SkipReason.UNREADABLE: (0.1, "Replace, convert or remove them."),
    SkipReason.AMBIGUOUS: (
        0.1,
        f"Give each one label, or set data.label to another column. {tags.ADVICE}",
    ),
    SkipReason.UNLABELLED: (0.5, "Label them or remove them, or check data.label."),
    SkipReason.EMPTY: (0.5, "Remove them, or check data.text."),
}
WARNING_SHARE = 0.05
UNUSED_BYTES_SHARE = 0.1  # from which there is a warning


def require_few_lost(
    findings: Findings, samples: int, noun: str, own_advice: Mapping[SkipReason, str] | None = None
) -> None:
    """Refuse a source that loses more than its limit, and warn of a smaller loss.

    A single lost input is always allowed, however small the source. `own_advice` replaces that of
    `LIMITS`.
    """
    left_out = findings.files_left_out + findings.rows_left_out
    total = samples + sum(left_out[outcome] for outcome in LIMITS)
    for outcome, (limit, advice) in LIMITS.items():
        count, examples = left_out[outcome], findings.examples.get(outcome, [])
        loss = f"{count:,} of {total:,} {noun} are {outcome.value}"
        if count > max(1, limit * total):
            listed = ", ".join(examples)
            raise BadInput(
                f"{loss}, which is over the limit of {limit:.0%}: {listed}.",
                (own_advice or {}).get(outcome, advice),
                code="data.too_many_left_out",
            )
        if count > WARNING_SHARE * total:
            findings.warnings.append(f"{loss} and are left out, such as {examples[0]}.")


def report_unused_files(
    listing: Listing, manifest: Manifest, findings: Findings, chosen: bool
) -> None:
    """Add to the report's skipped inputs each file that no reader has used or reported.

    `chosen` is true if the user picked the files to read with `data.splits`, so that the others are
    no loss.
    """
    named = {skipped["path"] for skipped in findings.skipped} | findings.tables_read
    unused = [name for name in listing if name not in manifest.files and name not in named]
    for name in unused:
        if is_about_the_data(name):
            reason = "it describes the data, or is a sample submission"
        else:
            reason = "data.splits does not name it" if chosen else "it is not a file that is read"
        findings.skip(name, reason, SkipReason.NOT_DATA)
    sizes = {name: listing[name].size for name in unused if not is_about_the_data(name)}
    total = sum(entry.size for entry in listing.values())
    if not chosen and sum(sizes.values()) > UNUSED_BYTES_SHARE * total:
        findings.warnings.append(
            f"{sum(sizes.values()) / total:.0%} of the source's bytes are in files that are not "
            f"read, such as {max(sizes, key=sizes.__getitem__)}."
        )


def count_inputs(
    listing: Listing, unlisted: int, manifest: Manifest, findings: Findings, rows_used: int
) -> dict[str, InputCounts]:
    """Count the source's files and rows for the report's `inputs`.

    The totals are counted apart from their parts, and must equal them.

    Args:
        listing: The files that the reader was given.
        unlisted: How many were left out of that, such as hidden files and broken links.
        manifest: What the reader made of them.
        findings: What it left out.
        rows_used: How many rows became a sample, or gave one its label.
    """
    used = sum(name in manifest.files or name in findings.tables_read for name in listing)
    files, rows = (
        {outcome.value: left_out[outcome] for outcome in SkipReason}
        for left_out in (findings.files_left_out, findings.rows_left_out)
    )
    inputs = {"files": balance_counts("files", len(listing) + unlisted, used, files)}
    if findings.rows_read:
        inputs["rows"] = balance_counts("rows", findings.rows_read, rows_used, rows)
    return inputs


def balance_counts(unit: str, total: int, used: int, left_out: Mapping[str, int]) -> InputCounts:
    """Check that a source's inputs of one unit are all used or `left_out`, which goes by reason."""
    if total != used + (lost := sum(left_out.values())):
        raise TrainwayError(
            f"The source has {total:,} {unit}, but {used:,} were used and {lost:,} left out.",
            "This is a fault of Trainway's. Please report it, with the source's layout.",
            code="data.counts_disagree",
        )
    reasons = {reason: count for reason, count in left_out.items() if count}
    return {"total": total, "used": used, "left_out": reasons}
