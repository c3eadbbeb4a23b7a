"""From a source's files to a published version."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.data.formats import columns, table_files
from trainway.data.formats.table import key_of
from trainway.data.labels import tags
from trainway.data.labels.corrections import apply_corrections
from trainway.data.labels.labelled_tables import warn_of_minus_one
from trainway.data.report import accounting, summary
from trainway.data.sources.listing import Listing, unwrapped
from trainway.data.splits import assignment, groups
from trainway.data.splits.identity import Samples, earlier_versions, inherit_splits, keep_traits
from trainway.data.splits.metadata import Metadata, read_metadata
from trainway.data.splits.traits import Traits, find_traits
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import Manifest
from trainway.data.store.versions import Version
from trainway.recipes.common import any_files
from trainway.recipes.image.data import idx, image_files, image_finder, image_parquet, label_exports
from trainway.recipes.image.data import ingest as images
from trainway.recipes.language import chats, texts
from trainway.recipes.tabular import tables
from trainway.spec.model import Data

KINDS: dict[str, Callable[[Listing, IngestContext], Manifest]] = {
    "images": images.ingest,
    "text": texts.ingest,
    "table": tables.ingest,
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
    traits = Traits()
    if manifest.samples:
        samples = _describe_samples(manifest, context)
        manifest, traits = samples.manifest, samples.traits
        if all(sample.split == "train" for sample in manifest.samples):
            manifest = _with_held_out_split(samples, name, context)
        manifest = apply_corrections(store, name, replace(samples, manifest=manifest), findings)
        task = {"task": manifest.columns["task"]} if "task" in manifest.columns else {}
        findings.report |= (
            task | context.report | summary.describe(manifest, context.near_duplicates)
        )
        summary.add_warnings(manifest, findings)
    findings.report["inputs"] = inputs
    if manifest.kind == "images":
        sheet = summary.contact_sheet(manifest, lambda n: context.path(n, manifest.files[n]))
        store.keep_sheet(manifest.digest, sheet)
    keep_traits(store, manifest.digest, traits)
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


def _describe_samples(manifest: Manifest, context: IngestContext) -> Samples:
    """Find the samples' groups and traits."""
    path_of = cache(lambda name: context.path(name, manifest.files[name]))
    metadata, id_column = context.metadata, context.data.id
    if manifest.kind != "images":
        metadata = read_metadata(manifest, path_of, id_column)
    if context.held_out and key_of(id_column or "") not in map(key_of, metadata):
        id_column = None  # The setting is the model's, whose training data had that column.
    if manifest.kind != "table" and not any(sample.group for sample in manifest.samples):
        names = _find_groups(manifest, metadata, context)
        grouped = zip(manifest.samples, names or [""] * len(manifest.samples), strict=True)
        manifest = replace(manifest, samples=[one._replace(group=name) for one, name in grouped])
    traits = find_traits(manifest, metadata, path_of, id_column)
    if traits.ids:
        context.report["id"] = traits.ids.column
    if context.thumbnails:
        traits = traits.with_images(*context.thumbnails)
    return Samples(manifest, traits, path_of)


def _find_groups(manifest: Manifest, metadata: Metadata, context: IngestContext) -> Sequence[str]:
    """Return the group of each image or text, or nothing if there are none."""
    data, samples = context.data, manifest.samples
    has_paths = manifest.kind == "images" and not (samples[0].content or samples[0].row is not None)
    if rule := data.group_rule:
        for name, column in metadata.items():
            if key_of(name) == key_of(rule):
                return column.keys()
        with suppress(*([BadInput] if context.held_out else [])):  # The rule is the model's.
            return groups.match_paths(samples, rule) if has_paths else []
    if data.group:
        return []
    named = {name: one.keys() for name, one in metadata.items() if groups.may_name_groups(name)}
    found = groups.find_in_columns(named, [s.label for s in samples], [s.split for s in samples])
    if has_paths:
        found = found or groups.find_in_paths(samples)
    if not found:
        return []
    context.report["group"] = found.source
    return found.groups


def _with_held_out_split(new: Samples, name: str, context: IngestContext) -> Manifest:
    manifest = new.manifest
    if context.held_out:
        return replace(manifest, samples=[s._replace(split="test") for s in manifest.samples])
    earlier, fraction = context.store.has_ever_had(name), context.data.val_fraction
    if context.data.time:
        samples = assignment.by_time(manifest.samples, context.times, fraction)
        return replace(manifest, samples=samples)
    inherited = inherit_splits(
        new, earlier_versions(context.store, name, context.findings.warnings)
    )
    samples = assignment.assign(manifest, inherited, fraction, context.near_duplicates)
    has_groups = any(sample.group for sample in samples)
    share = sum(sample.split == "val" for sample in samples) / len(samples)
    afresh = "Samples stay in their split from earlier versions: use a new name to split afresh."
    if share in (0, 1):
        unit = "different samples"
        if has_groups:
            unit = f"groups by {context.report.get('group', 'data.group')}, or data.group=none"
        raise BadInput(
            f"No sample is left for {'training' if share else 'evaluation'}.",
            afresh
            if earlier
            else f"{'A class' if manifest.classes else 'It'} needs at least two {unit}.",
        )
    if (earlier or has_groups) and abs(share - fraction) > 0.05:
        reason = "each stays in its split from earlier versions" if earlier else "groups stay whole"
        context.findings.warnings.append(
            f"{share:.0%} of the samples are held out, not {fraction:.0%}, because {reason}."
        )
    return replace(manifest, samples=samples)
