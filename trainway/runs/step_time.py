"""Where the time of a training step goes, and what to do about it."""

from __future__ import annotations

from trainway.runs.results import StepTime
from trainway.runtime.events import Event

NOTABLE_SHARE = 1 / 3
ADVICE = {
    "data": "Loading data holds up training: raise compute.threads, or train.loader_workers for your "
    "own code. For images, set data.shards=decoded. On a cluster, set local_disk in the profile.",
    "communication": "The ranks spend much of each step on each other: use fewer of them, or raise "
    "train.batch_size. `trainway scale` finds the best number.",
}


def split(times: Event) -> StepTime:
    """Split a step's time into shares, from the loop's summed seconds, which are means over its ranks."""
    whole = times["whole"]
    parts = {"data": times["data"], "communication": times["communication"]}
    shares = {part: min(1.0, seconds / whole) for part, seconds in parts.items()}
    worst = max(shares, key=shares.__getitem__)
    return StepTime(
        data=shares["data"],
        communication=shares["communication"],
        compute=max(0.0, 1 - sum(shares.values())),
        seconds=whole / times["steps"],
        samples_per_second=times["samples"] / whole,
        steps_per_epoch=times["steps_per_epoch"],
        advice=ADVICE[worst] if shares[worst] >= NOTABLE_SHARE else None,
    )
