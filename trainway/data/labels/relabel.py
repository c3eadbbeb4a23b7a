"""A new version of a dataset with corrected labels. Its files stay as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trainway.core.errors import BadInput, suggest
from trainway.core.formatting import counted
from trainway.data.kind import DataKind
from trainway.data.labels import tags
from trainway.data.labels.corrections import record_correction
from trainway.data.labels.label_cells import label_key
from trainway.data.report import summary
from trainway.data.report.findings import Findings
from trainway.data.splits.identity import load_samples, recognise, write_traits
from trainway.data.store.manifest import Manifest, classes_of
from trainway.data.store.versions import CLEANING_LOCK, Store, Version

Label = str | Sequence[str]


def relabel(store: Store, kind: DataKind, version: Version, labels: Mapping[str, Label]) -> Version:
    """Publish a new version in which the samples that `version` has under these ids have these labels.

    It is made from the dataset's newest version, so that nothing which was added since is lost.

    Raises:
        BadInput: If a sample or a class is unknown, or no label would change.
    """
    with store.home.lock(f"dataset-{version.name}"), store.home.lock(CLEANING_LOCK):
        newest, given = store.find(version.name), store.manifest(version.digest)
        before, notes = store.manifest(newest.digest), list[str]()
        after = _correct_labels(given, labels, f"{version.name}:{version.version}")
        if newest.digest != version.digest:
            moved, notes = _carry_over(store, kind, given, newest, labels)
            after = _correct_labels(before, moved, f"{newest.name}:{newest.version}")
            if after.digest == newest.digest:
                return newest
        elif after.digest == newest.digest:
            cause = f"These labels are those that {version.name}:{version.version} has already."
            raise BadInput(cause, code="label.unchanged")
        if kind.has_pictures and store.has_bytes_of(before.digest):
            store.write_contact_sheet(
                after.digest, kind.contact_sheet(after, store.paths(before.digest))
            )
        store.copy_places(before.digest, after.digest)
        write_traits(store, after.digest, load_samples(store, kind, before).traits)
        record_correction(store, version.name, (before.digest, after.digest))
        findings = _update_findings(newest, before, after)
        findings.warnings += notes
        made = store.publish(version.name, after, newest.source, findings)
        return store.make_newest(made, newest.source)


def _carry_over(
    store: Store, kind: DataKind, given: Manifest, newest: Version, labels: Mapping[str, Label]
) -> tuple[dict[str, Label], list[str]]:
    """Return an earlier version's corrections by the newest one's ids, and a warning of any that it lacks."""
    manifest, pairs = store.manifest(newest.digest), {}
    if manifest.kind == given.kind:
        pairs = recognise(*(load_samples(store, kind, one) for one in (given, manifest))).likely
    earlier_ids = {manifest.samples[new].id: given.samples[old].id for new, old in pairs.items()}
    moved: dict[str, Label] = {
        id: _respell(labels[earlier], manifest)
        for id, earlier in earlier_ids.items()
        if earlier in labels
    }
    if not moved:
        raise BadInput(
            f"{newest.name}:{newest.version}, the newest version, has none of these samples.",
            "Audit a model of that version.",
            code="dataset.no_such_sample",
        )
    gone = len(set(labels) - set(earlier_ids.values()))
    note = f"Left out {counted(gone, 'correction')} of samples that are no longer in the data."
    return moved, [note] if gone else []


def _respell(label: Label, manifest: Manifest) -> list[str]:
    """Spell a label's classes as another version does, such as `NO` for `no`."""
    spellings = {label_key(name): name for name in manifest.classes}
    names = [label] if isinstance(label, str) else label
    return [
        name if name in manifest.classes else spellings.get(label_key(name), name) for name in names
    ]


def _correct_labels(manifest: Manifest, labels: Mapping[str, Label], name: str) -> Manifest:
    if manifest.has_targets:
        raise BadInput(
            f"{name} holds {manifest.kind}, which a label cannot correct.",
            "Correct them in your labelling tool, and register its export again.",
            code="label.has_targets",
        )
    if not manifest.classes:
        raise BadInput(
            f"{name} has no classes, and so no labels to correct.", code="label.no_classes"
        )
    if unknown := set(labels) - {sample.id for sample in manifest.samples}:
        raise BadInput(
            f"{name} has no sample called {min(unknown)}.", code="dataset.no_such_sample"
        )
    stored = {id: _as_stored(manifest, label) for id, label in labels.items()}
    samples = [one._replace(label=stored.get(one.id, one.label)) for one in manifest.samples]
    is_held_out = all(sample.split != "train" for sample in samples)
    classes = classes_of(samples, "", is_held_out, manifest.is_multi_label)
    return replace(manifest, samples=samples, classes=classes)


def _as_stored(manifest: Manifest, label: Label) -> str:
    names = [label] if isinstance(label, str) else list(label)
    for name in names:
        if name not in manifest.classes:
            raise BadInput(
                f"{name} is not a class.",
                suggest(str(name), manifest.classes),
                code="label.no_such_class",
            )
    if manifest.is_multi_label:
        return tags.to_label(names)
    if len(names) != 1:
        raise BadInput(
            f"Each sample of this dataset has one label, and not {len(names)}.",
            code="label.not_single",
        )
    return names[0]


def _update_findings(version: Version, before: Manifest, after: Manifest) -> Findings:
    """Copy the earlier version's findings, and recompute those that follow from the labels."""
    earlier = Findings(report=summary.describe(before, {}))
    summary.add_warnings(before, earlier)
    findings = Findings(
        list(version.skipped),
        [text for text in version.warnings if text not in earlier.warnings],
        version.report.copy(),
    )
    doubts = [text for text in version.report.get("doubts", []) if text in findings.warnings]
    found = Findings(report=summary.describe(after, {}))
    summary.add_warnings(after, found)
    findings.warnings += found.warnings
    if "imbalance" in found.report:
        findings.report["imbalance"] = found.report["imbalance"]
    findings.report["doubts"] = doubts
    findings.report["corrected_from"] = version.version
    pairs = zip(before.samples, after.samples, strict=True)
    if held_out := sum(old != new and new.split != "train" for old, new in pairs):
        findings.warnings.append(
            f"Since version {version.version}, {counted(held_out, 'held-out label')} changed. Labels "
            "that follow a model's suggestions favour that model, and scores on the two versions differ."
        )
    return findings
