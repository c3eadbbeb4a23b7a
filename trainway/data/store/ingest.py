"""Ingesting a source: reading its files, splitting its samples, and publishing the version."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from trainway.core.errors import BadInput
from trainway.data.formats.table import key_of
from trainway.data.labels import tags
from trainway.data.labels.corrections import apply_corrections
from trainway.data.questions import ask
from trainway.data.report import input_counts, summary
from trainway.data.report.schema import DatasetReport
from trainway.data.sources.listing import Listing, strip_wrapper_folders
from trainway.data.splits import assignment, groups
from trainway.data.splits.identity import Samples, earlier_versions, inherit_splits, write_traits
from trainway.data.splits.metadata import Metadata
from trainway.data.splits.traits import Traits, find_traits
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import Manifest
from trainway.data.store.versions import Version


def ingest(name: str, listing: Listing, context: IngestContext) -> Version:
    """Have the context's kind read a source, split and describe its samples, and publish the version."""
    kind, data, findings, store = context.kind, context.data, context.findings, context.store
    listing = strip_wrapper_folders(listing) if kind.has_samples else listing
    unlisted = findings.files_left_out.total()
    manifest = kind.ingest(listing, context)
    input_counts.report_unused_files(listing, manifest, findings, chosen=bool(data.splits))
    rows_used = len(manifest.samples) if context.rows_used is None else context.rows_used
    inputs = input_counts.count_inputs(listing, unlisted, manifest, findings, rows_used)
    if kind.allows_multi_label and not (data.multi_label or context.held_out):
        _ask_about_lists(manifest.classes, context)
    traits = Traits()
    if manifest.samples:
        samples = _describe_samples(manifest, context)
        manifest, traits = samples.manifest, samples.traits
        if manifest.table.splits.is_in(["train"]).all():
            manifest = _with_held_out_split(samples, name, context)
        manifest = apply_corrections(store, name, replace(samples, manifest=manifest), findings)
        task: DatasetReport = (
            {"task": manifest.columns["task"]} if "task" in manifest.columns else {}
        )
        findings.report |= (
            task | context.report | summary.describe(manifest, context.near_duplicates)
        )
        summary.add_warnings(manifest, findings)
    findings.report["inputs"] = inputs | context.report.get("inputs", {})
    if kind.has_pictures:
        sheet = kind.contact_sheet(manifest, lambda n: context.path(n, manifest.files[n]))
        store.write_contact_sheet(manifest.digest, sheet)
    write_traits(store, manifest.digest, traits)
    if not data.copy:
        store.write_places(manifest, context.places)
    origin = data.source if isinstance(data.source, str) else " ".join(data.source)
    return store.publish(name, manifest, origin, findings)


def _ask_about_lists(classes: list[str], context: IngestContext) -> None:
    """Ask whether a label that names other classes is a list. One that only resembles a list is a class."""
    if label := tags.combined_class(classes):
        cause = f"The label {label} names other classes. {tags.ADVICE}"
        choices = {"classes": "each such label is a class of its own"}
        ask(context.data, "label_lists", cause, choices, code="label.looks_like_list")
    elif tags.look_like_lists(classes) and "label_lists" not in context.data.read_as:
        example = max(classes, key=len)
        context.findings.warnings.append(
            f"The label {example} is one class, but looks like a list. {tags.ADVICE}"
        )


def _describe_samples(manifest: Manifest, context: IngestContext) -> Samples:
    """Find the samples' groups and traits."""
    path_of = cache(lambda name: context.path(name, manifest.files[name]))
    kind, metadata, id_column = context.kind, context.metadata, context.data.id
    if kind.samples_are_rows and not metadata:
        metadata = kind.read_metadata(manifest, path_of, id_column)
    if context.held_out and key_of(id_column or "") not in map(key_of, metadata):
        id_column = None  # The setting is the model's, whose training data had that column.
    if not kind.finds_groups and not any(sample.group for sample in manifest.samples):
        names = _find_groups(manifest, metadata, context)
        grouped = zip(manifest.samples, names or [""] * len(manifest.samples), strict=True)
        manifest = replace(manifest, samples=[one._replace(group=name) for one, name in grouped])
    traits = find_traits(kind, manifest, metadata, path_of, id_column)
    if traits.ids:
        context.report["id"] = traits.ids.column
    return Samples(kind, manifest, traits.model_copy(update=context.traits), path_of)


def _find_groups(manifest: Manifest, metadata: Metadata, context: IngestContext) -> Sequence[str]:
    """Return the group of each image or text, or nothing if there are none."""
    data, samples = context.data, manifest.samples
    has_paths = not (context.kind.samples_are_rows or samples[0].content) and samples[0].row is None
    if rule := data.group_rule:
        for name, column in metadata.items():
            if key_of(name) == key_of(rule):
                return column.keys()
        try:
            return groups.match_paths(samples, rule) if has_paths else []
        except BadInput:
            if not context.held_out:  # For held-out data the rule is the model's, and may not fit.
                raise
    if data.group:
        return []
    if manifest.has_targets:  # Nearly every list of classes is rare, so none would hold two groups.
        samples = [sample._replace(label="") for sample in samples]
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
        return replace(
            manifest, samples=manifest.table.holding_out(np.ones(len(manifest.samples)), "test")
        )
    earlier, fraction = context.store.has_ever_had(name), context.data.val_fraction
    if context.data.time:
        samples = assignment.split_by_time(manifest.table, context.times, fraction)
        return replace(manifest, samples=samples)
    inherited = inherit_splits(
        new, earlier_versions(context.store, new.kind, name, context.findings.warnings)
    )
    samples = assignment.assign(new.kind, manifest, inherited, fraction, context.near_duplicates)
    has_groups, share = any(samples.groups.values), samples.splits.is_in(["val"]).mean()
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
            code="split.empty",
        )
    if (earlier or has_groups) and abs(share - fraction) > 0.05:
        reason = "each stays in its split from earlier versions" if earlier else "groups stay whole"
        context.findings.warnings.append(
            f"{share:.0%} of the samples are held out, not {fraction:.0%}, because {reason}."
        )
    return replace(manifest, samples=samples)
