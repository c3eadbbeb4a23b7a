"""Finding a slice whose labels an export has changed. Its held-out labels have changed as well."""

from __future__ import annotations

import numpy as np

from trainway.data.splits.identity import Pairs, Samples
from trainway.pipeline.gate.evidence import slicings_for
from trainway.spec.gate import Gate

MIN_SAMPLES = 20
MIN_SHARE_WITHIN, MAX_SHARE_ELSEWHERE = 0.5, 0.1


def relabelled_slice_doubts(gate: Gate, old: Samples, new: Samples, pairs: Pairs) -> list[str]:
    """Doubt data in which most of one slice's samples, and few others, have a new label."""
    slicings = slicings_for(gate, new)
    if not (pairs and slicings) or (changed := _changed_labels(old, new, pairs)) is None:
        return []
    if not changed.any():
        return []
    for column, slicing in slicings.items():
        codes = slicing.codes[list(pairs)]
        for code, value in enumerate(slicing.values):
            within, elsewhere = changed[codes == code], changed[codes != code]
            if (
                len(within) >= MIN_SAMPLES
                and within.mean() > MIN_SHARE_WITHIN
                and elsewhere.sum() < MAX_SHARE_ELSEWHERE * len(elsewhere)
            ):
                return gate.doubt(
                    "changed_data",
                    f"Where {column} is {value[:80]}, {within.sum():,} of the champion's "
                    f"{len(within):,} samples have another label now. Check the export.",
                )
    return []


def _changed_labels(old: Samples, new: Samples, pairs: Pairs) -> np.ndarray | None:
    """Tell of each pair whether its label differs, if the labels can be read."""
    labels = []
    for side, numbers in ((old, list(pairs.values())), (new, list(pairs))):
        manifest = side.manifest
        if manifest.classes:
            labels.append(np.array([manifest.samples[n].label.casefold() for n in numbers]))
        elif side.path_of:
            quantities = side.kind.read_numeric_labels(manifest, manifest.samples, side.path_of)
            if quantities is not None:
                labels.append(quantities[numbers])
    return labels[0] != labels[1] if len(labels) == 2 else None
