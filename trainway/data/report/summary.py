"""Finding a dataset version's duplicates, leaks and class imbalance, and warning of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from trainway.data.report.findings import Findings
from trainway.data.report.schema import DatasetReport, PairsKey
from trainway.data.store.manifest import Manifest
from trainway.data.store.samples import Sample, may_repeat

MAX_LISTED = 200
MAX_IMBALANCE = 10  # the largest class over the smallest, from which there is a warning
WARNINGS: dict[PairsKey, str] = {
    "leaks": "Held-out samples that are in train too",
    "two_labels": "Samples with two labels",
    "split_groups": "Groups that are in train and held out",
}


def describe(manifest: Manifest, near_duplicates: Mapping[str, str]) -> DatasetReport:
    """Find a version's duplicates, leaks, conflicting labels, divided groups and imbalance.

    Each finding has a `count`, and `examples` that pair a sample with the one that it repeats.
    """
    found: dict[PairsKey, list[list[str]]] = {"duplicates": [], **{key: [] for key in WARNINGS}}
    table = manifest.table
    may_be_twins = may_repeat(manifest.contents, set(near_duplicates.values()))
    candidates = table[np.flatnonzero(may_be_twins | table.has_id_in(near_duplicates))]
    keys = [near_duplicates.get(one.id) or manifest.content_of(one) for one in candidates]
    repeated = {key for key, count in Counter(keys).items() if count > 1}
    first: dict[str, Sample] = {}
    twins = [pair for pair in zip(candidates, keys, strict=True) if pair[1] in repeated]
    for sample, key in sorted(twins, key=lambda pair: pair[0].split != "train"):
        if (twin := first.setdefault(key, sample)) is not sample:
            found["duplicates"].append(pair := [sample.id, twin.id])
            if twin.split == "train" and sample.split != "train":
                found["leaks"].append(pair)
            if twin.label != sample.label:
                found["two_labels"].append(pair)
    grouped = manifest.samples if any(table.groups.values) else []
    trained = {s.group: s for s in grouped if s.group and s.split == "train"}
    held = {s.group: s for s in grouped if s.group in trained and s.split != "train"}
    found["split_groups"] = [[sample.id, trained[group].id] for group, sample in held.items()]
    report: DatasetReport = {}
    for kind, pairs in found.items():
        report[kind] = {"count": len(pairs), "examples": pairs[:MAX_LISTED]}
    counts = manifest.counts.items()
    if sizes := Counter({label: n for (label, split), n in counts if split == "train" and label}):
        largest, most = sizes.most_common()[0]
        smallest, least = sizes.most_common()[-1]
        ratio = round(most / least, 2)
        report["imbalance"] = {"ratio": ratio, "largest": largest, "smallest": smallest}
    return report


def add_warnings(manifest: Manifest, findings: Findings) -> None:
    """Add the warnings about absent classes, leaks and imbalance to the findings."""
    report, warn = findings.report, findings.warnings.append
    present: dict[str, set[str]] = {}
    for label, split in manifest.counts:
        present.setdefault(split, set()).add(label)
    for split, labels in sorted(present.items()):
        if absent := [label for label in manifest.classes if label not in labels]:
            more = f" and {len(absent) - 20:,} more" if len(absent) > 20 else ""
            warn(f"{split} has no sample of {', '.join(absent[:20])}{more}.")
    folded = Counter(label.casefold() for label in manifest.classes)
    if twins := [label for label in manifest.classes if folded[label.casefold()] > 1]:
        warn(f"The classes {', '.join(twins[:10])} differ only in letter case.")
    for key, what in WARNINGS.items():
        if count := report[key]["count"]:
            example = " and ".join(report[key]["examples"][0])
            outcome = "" if key == "two_labels" else " No score counts them."
            warn(f"{what}: {count:,}, such as {example}.{outcome}")
    if report.get("imbalance", {}).get("ratio", 0) >= MAX_IMBALANCE:
        imbalance = "{largest} has {ratio:.0f} times the training samples of {smallest}."
        advice = "Consider train.class_weights=balanced, and gate.metric=macro_f1."
        advice = "Consider train.threshold=f1." if manifest.is_multi_label else advice
        text = imbalance.format(**report["imbalance"])
        warn(text if manifest.has_targets else f"{text} {advice}")
