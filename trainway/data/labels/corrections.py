"""Keeping corrected labels when their source, which still has the wrong ones, is registered again."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from trainway.core.files import check_format, read_json, write_json
from trainway.core.formatting import counted
from trainway.data.labels.label_cells import label_key
from trainway.data.report.findings import Findings
from trainway.data.splits.identity import Samples, load_samples, recognise
from trainway.data.store.manifest import Manifest, classes_of
from trainway.data.store.versions import Store

FORMAT = 1

Correction = tuple[str, str]  # the digests of a version and of its corrected form


def corrections_of(store: Store, name: str) -> list[Correction]:
    """List a dataset's corrections, oldest first."""
    if (path := store.path_of_corrections(name)).exists():
        stored = check_format(read_json(path), FORMAT, path)
        return [(before, after) for before, after in stored["corrections"]]
    # Without that file, each corrected version names the one that it came from.
    versions = {version.version: version for version in store.versions_ever(name)}
    return [
        (versions[version.report["corrected_from"]].digest, version.digest)
        for version in versions.values()
        if version.report.get("corrected_from") in versions
    ]


def record_correction(store: Store, name: str, correction: Correction) -> None:
    """Append a correction to the dataset's list of them."""
    corrections = [*corrections_of(store, name), correction]
    write_json(store.path_of_corrections(name), {"format": FORMAT, "corrections": corrections})


def apply_corrections(store: Store, name: str, new: Samples, findings: Findings) -> Manifest:
    """Correct each sample that still has the label which was found wrong.

    A sample to which the source has given another label since keeps that one.
    """
    manifest = new.manifest
    if manifest.has_targets or not (
        manifest.classes and (corrections := corrections_of(store, name))
    ):
        return manifest
    samples, key = list(manifest.samples), cache(label_key)
    spellings = {key(name): name for name in manifest.classes}
    for digests in corrections:
        before, after = map(store.manifest, digests)
        pairs = recognise(load_samples(store, new.kind, before), new).likely
        by_path = {s.path: number for number, s in enumerate(before.samples) if s.row is None}
        for number, sample in enumerate(samples):
            other = pairs.get(number, by_path.get(sample.id))
            if other is not None and key(sample.label) == key(before.samples[other].label):
                label = after.samples[other].label
                if key(label) != key(sample.label):
                    samples[number] = sample._replace(label=spellings.get(key(label), label))
    count = sum(old != new for old, new in zip(manifest.samples, samples, strict=True))
    if not count:
        return manifest
    findings.report["corrections"] = f"{counted(count, 'label')} kept as corrected in an audit"
    is_held_out = all(sample.split != "train" for sample in samples)
    classes = classes_of(samples, "", is_held_out, manifest.is_multi_label)
    return replace(manifest, samples=samples, classes=classes)
