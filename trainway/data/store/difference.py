"""Comparing two versions of a dataset."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Final, TypedDict

from trainway.data.kind import DataKind, Target
from trainway.data.store.manifest import Manifest
from trainway.data.store.samples import Sample
from trainway.data.store.versions import Store

KINDS: Final = ("added", "removed", "changed", "renamed", "relabelled", "moved")


# What changed between two versions. A renaming has `from` and `to`, and a change of label or
# split also the sample's `id`. It is no class, since `from` is a keyword.
Difference = TypedDict(
    "Difference",
    {
        "name": str,
        "from": int,
        "to": int,
        "added": list[str],
        "removed": list[str],
        "changed": list[str],
        "renamed": list[dict[str, str]],
        "relabelled": list[dict[str, str]],
        "moved": list[dict[str, str]],
        "classes_added": list[str],
        "classes_removed": list[str],
        "splits": dict[str, dict[str, int]],
    },
)


def compare_versions(
    store: Store, name: str, first: str, second: str, kind_named: Callable[[str], DataKind]
) -> Difference:
    """List what changed between two versions of a dataset.

    Samples are matched by id and content, then by content, then by id. One whose target has changed
    is `changed`, and also `relabelled` if the words for that target have.
    """
    versions = [store.find(f"{name}:{number}") for number in (first, second)]
    manifests = [store.manifest(version.digest) for version in versions]
    targets = [_targets_of(store, kind_named(one.kind), one) for one in manifests]
    if not all(targets):
        targets = [{}, {}]
    old, new = map(_entries, manifests, targets)
    found: dict[str, list[Any]] = {kind: [] for kind in KINDS}
    pairs = [(id, id) for id in old if id in new and old[id][0] == new[id][0]]
    unchanged = {id for id, _ in pairs}
    spare: dict[str, list[str]] = {}
    for id in reversed([id for id in old if id not in unchanged]):
        spare.setdefault(old[id][0], []).append(id)
    fresh = []
    for id in (id for id in new if id not in unchanged):
        if spare.get(new[id][0]):
            pairs.append((earlier := spare[new[id][0]].pop(), id))
            if new[id][1].row is None:  # rows shift whenever one is put in above them
                found["renamed"].append({"from": earlier, "to": id})
        else:
            fresh.append(id)
    gone = {id for ids in spare.values() for id in ids}
    found["changed"] = [id for id in fresh if id in gone]
    found["added"] = [id for id in fresh if id not in gone]
    found["removed"] = sorted(gone - set(fresh))
    replaced = [(id, id) for id in found["changed"]]
    if all(targets):
        found["changed"] += [b for a, b in pairs if _differ(targets[0].get(a), targets[1].get(b))]
    for before, after in [*pairs, *replaced]:
        one, other = old[before][1], new[after][1]
        if one.label != other.label:
            found["relabelled"].append({"id": after, "from": one.label, "to": other.label})
        if one.split != other.split:
            found["moved"].append({"id": after, "from": one.split, "to": other.split})
    if not all(targets) and not manifests[1].classes and manifests[1].columns.get("label"):
        # Its labels are only in files that are not here.
        known = set(manifests[0].files.values())
        found["changed"] += [name for name, file in manifests[1].files.items() if file not in known]
    classes = [set(version.classes) for version in versions]
    return {
        "name": name,
        "from": versions[0].version,
        "to": versions[1].version,
        "added": found["added"],
        "removed": found["removed"],
        "changed": found["changed"],
        "renamed": found["renamed"],
        "relabelled": found["relabelled"],
        "moved": found["moved"],
        "classes_added": sorted(classes[1] - classes[0]),
        "classes_removed": sorted(classes[0] - classes[1]),
        "splits": {"from": versions[0].splits, "to": versions[1].splits},
    }


def _targets_of(store: Store, kind: DataKind, manifest: Manifest) -> Mapping[str, Target]:
    try:
        return kind.describe_targets(manifest, store.paths(manifest.digest))
    except FileNotFoundError:  # It was registered on a cluster.
        return {}


def _differ(one: Target | None, other: Target | None) -> bool:
    return (one and one.digest) != (other and other.digest)


def _entries(manifest: Manifest, targets: Mapping[str, Target]) -> dict[str, tuple[str, Sample]]:
    """Index a version's samples, and any files that are not samples, by id with their content.

    A table with samples is left out, since its digest changes with each of its rows. So are the
    files of `targets`, whose words take the place of the labels.
    """
    entries = {sample.id: (manifest.content_of(sample), sample) for sample in manifest.samples}
    for id, target in targets.items():
        entries[id] = entries[id][0], entries[id][1]._replace(label=target.text)
    used = {sample.path for sample in manifest.samples}
    used.update(name for target in targets.values() for name in target.files)
    return entries | {
        name: (file.sha256, Sample(name, None, "", ""))
        for name, file in manifest.files.items()
        if name not in used
    }
