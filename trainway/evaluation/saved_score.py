"""Telling which of the values that a script has reported belongs to the weights that it saved."""

from __future__ import annotations

import statistics
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

CLEARLY = 4  # times as near to one report as to the other
SLACK_BEFORE, SLACK_AFTER = 0.05, 0.01  # seconds, by which the times of a report and a save may err


def report_of_weights(
    times: Sequence[float], values: Sequence[float], saved: float, best: float
) -> int | None:
    """Return the index of the value that describes the weights, or None if that cannot be told.

    A script reports and then saves, or saves and then reports, so it is one of the two values around
    the save. Values with the same time were read at once, and their order against it is unknown.

    Args:
        times: When each value was written at the latest, in ascending order.
        values: The values of one metric.
        saved: When the weights were written.
        best: The best of the values.
    """
    last, after = len(values) - 1, bisect_left(times, saved)
    if after > last or len(set(values)) == 1:
        return last
    are_at_once = after < last and times[after + 1] == times[after]
    if after == 0:
        is_one_log = times[last] - times[0] < SLACK_BEFORE
        return last if is_one_log and values[last] == best else None
    before = after - 1
    since, until = saved - times[before], times[after] - saved
    if not are_at_once and CLEARLY * (until + SLACK_AFTER) < since - SLACK_BEFORE:
        return after
    if values[before] == best and after < last:
        return before
    if are_at_once:
        return last if values[last] == best else None
    # After the last save comes either a whole further epoch, or a final evaluation of those weights.
    epoch = statistics.median(later - earlier for earlier, later in pairwise(times))
    has_trained_on = after < last or (last > 1 and 0.8 * epoch < until < 1.25 * epoch)
    if CLEARLY * since < until and (has_trained_on or values[before] == best):
        return before
    if values[after] in (best, values[before]) or (after == last and values[before] != best):
        return after
    return None
