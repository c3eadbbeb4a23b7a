"""Finding a column whose unit an export has changed. The model would still be asked in the old one."""

from __future__ import annotations

from itertools import islice

import numpy as np

from trainway.data.splits.identity import MIN_PAIRS, Pairs, Samples
from trainway.spec.gate import Gate

MAX_ROWS_READ = 2000
MIN_FACTOR, TOLERANCE = 1.5, 0.02
MIN_VALUES = 5  # A column of fewer, like a count of days that all rows share, may double by itself.


def changed_unit_doubts(gate: Gate, old: Samples, new: Samples, pairs: Pairs) -> list[str]:
    """Doubt a table in which a column of the champion's rows has been multiplied by one factor."""
    if not (old.kind is new.kind and old.path_of and new.path_of):
        return []
    some = dict(islice(pairs.items(), MAX_ROWS_READ))
    rows = [old.manifest.samples[n] for n in some.values()], [new.manifest.samples[n] for n in some]
    before = old.kind.read_numeric_features(old.manifest, rows[0], old.path_of)
    after = new.kind.read_numeric_features(new.manifest, rows[1], new.path_of)
    for name in sorted(before.keys() & after.keys()):
        usable = np.isfinite(before[name] * after[name]) & (before[name] != 0)
        if usable.sum() < MIN_PAIRS or len(np.unique(before[name][usable])) < MIN_VALUES:
            continue
        factor = float(np.median(ratios := after[name][usable] / before[name][usable]))
        is_uniform = np.isclose(ratios, factor, rtol=TOLERANCE).mean() > 0.9
        if is_uniform and not 1 / MIN_FACTOR < factor < MIN_FACTOR:
            cause = f"In the champion's rows, {name} is now {factor:.4g} times what it was."
            return gate.doubt("changed_data", f"{cause} Check the export.")
    return []
