"""From a source's files to a published version."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.data import (
    accounting,
    any_files,
    chats,
    columns,
    idx,
    image_files,
    image_finder,
    image_parquet,
    images,
    label_exports,
    report,
    splits,
    table_files,
    tabular,
    tags,
    texts,
)
from trainway.data.context import IngestContext
from trainway.data.labelled_tables import warn_of_minus_one
from trainway.data.listing import Listing, unwrapped
from trainway.data.manifest import Manifest
from trainway.data.store import Version
from trainway.spec.model import Data

KINDS: dict[str, Callable[[Listing, IngestContext], Manifest]] = {
    "images": images.ingest,
    "text": texts.ingest,
    "table": tabular.ingest,
    "files": any_files.ingest,
}
FILES_TRIED = 100  # to find images that have no suffix


def ingest(name: str, listing: Listing, kind: str | None, context: IngestContext) -> Version:
    data, findings, store = context.data, context.findings, context.store
    kind = kind or kind_of(listing, data)
    listing = listing if kind == "files" else unwrapped(listing)
    unlisted = findings.files_left_out.total()
    manifest = KINDS[kind](listing, context)
    accounting.list_unused(listing, manifest, findings, chosen=bool(data.splits))
    rows_used = len(manifest.samples) if context.rows_used is None else context.rows_used
    inputs = accounting.counts(listing, unlisted, manifest, findings, rows_used)
    warn_of_minus_one(manifest.classes, findings)
    if kind != "table" and not data.multi_label and tags.look_like_lists(manifest.classes):
        example = max(manifest.classes, key=len)
        findings.warnings.append(
            f"The label {example} is one class, but looks like a list. {tags.ADVICE}"
        )
    if manifest.samples and all(sample.split == "train" for sample in manifest.samples):
        manifest = _with_held_out_split(manifest, name, context)
    if manifest.samples:
        task = {"task": manifest.columns["task"]} if "task" in manifest.columns else {}
        findings.report |= (
            task | context.report | report.describe(manifest, context.near_duplicates)
        )
        report.add_warnings(manifest, findings)
    findings.report["inputs"] = inputs
    if manifest.kind == "images":
        sheet = report.contact_sheet(manifest, lambda n: context.path(n, manifest.files[n]))
        store.keep_sheet(manifest.digest, sheet)
    if not data.copy:
        store.keep_places(manifest, context.places)
    origin = data.source if isinstance(data.source, str) else " ".join(data.source)
    return store.publish(name, manifest, origin, findings)


def kind_of(listing: Listing, data: Data) -> str:
    if any(image_files.has_image_suffix(name) or idx.IMAGES.fullmatch(name) for name in listing):
        return "images"
    if image_files.images_in(dict(islice(listing.items(), FILES_TRIED))):
        return "images"
    if len(listing) == 1 and label_exports.read_export(min(listing), listing, data.encoding):
        return "images"
    names = [name for name in listing if texts.is_text(name)]
    if not (data.label or data.text or len(listing) == 1):  # JSON is then more likely settings.
        names = [name for name in names if not name.lower().endswith(".json")]
    names = [name for name in names if table_files.is_table(name) or not data.label]
    for name in filter(table_files.is_table, table_files.without_secondary(names)):
        if image_parquet.image_column(listing[name].path, name):
            return "images"
        return _kind_of_table(Path(listing[name].path), name, data)
    if data.label and len(listing) == 1:
        return _kind_of_table(Path(listing[min(listing)].path), min(listing), data)
    return "text" if names else "files"


def _kind_of_table(path: Path, name: str, data: Data) -> str:
    table = table_files.read_table(path, name, data.label or data.text or "text", data.encoding)
    rows = [row for _, row in islice(table.rows, image_finder.ROWS_TRIED)]
    if rows and any(
        all(image_finder.names_an_image(row[column]) for row in rows[:5])
        for column in table.columns
    ):
        return "images"
    if data.multi_label or chats.columns_in(table, data):
        return "text"
    others = texts.text_candidates(table, data.label)
    tallies = columns.tally_columns(rows, others)
    lone_text = len(others) == 1 and all(tallies[others[0]].share(k) < 0.5 for k in columns.STYLES)
    return "text" if data.text or table.has("text") or lone_text else "table"


def _with_held_out_split(manifest: Manifest, name: str, context: IngestContext) -> Manifest:
    if context.held_out:
        return replace(manifest, samples=[s._replace(split="test") for s in manifest.samples])
    earlier = context.store.has_ever_had(name)
    manifests = context.store.manifests_ever(name, context.findings.warnings)
    fraction = context.data.val_fraction
    if context.data.time:
        samples = splits.by_time(manifest.samples, context.times, fraction)
        return replace(manifest, samples=samples)
    samples = splits.assign(manifest, manifests, fraction, context.near_duplicates)
    share = sum(sample.split == "val" for sample in samples) / len(samples)
    afresh = "Samples stay in their split from earlier versions: use a new name to split afresh."
    if share in (0, 1):
        unit = "groups" if context.data.group else "different samples"
        raise BadInput(
            f"No sample is left for {'training' if share else 'evaluation'}.",
            afresh if earlier else f"A class needs at least two {unit}.",
        )
    trained = {sample.group for sample in samples if sample.split == "train"} - {""}
    for sample in samples:
        if sample.split == "val" and sample.group in trained:
            raise BadInput(f"The group {sample.group} has been in both splits in {name}.", afresh)
    if (earlier or context.data.group) and abs(share - fraction) > 0.05:
        reason = "each stays in its split from earlier versions" if earlier else "groups stay whole"
        context.findings.warnings.append(
            f"{share:.0%} of the samples are held out, not {fraction:.0%}, because {reason}."
        )
    return replace(manifest, samples=samples)
