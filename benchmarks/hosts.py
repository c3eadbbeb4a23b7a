"""What faults cost on a Slurm of separate hosts. It needs root, and what `tests/support/hosts.py` does.

python -m benchmarks.hosts useful [MINUTES]    the share of time spent usefully, at a fault a minute
python -m benchmarks.hosts notice JUNIT.xml    the time to notice a fault, in a campaign's report
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
from collections import defaultdict
from itertools import cycle, pairwise
from pathlib import Path
from statistics import median
from xml.etree import ElementTree

from tests.support.host_trials import Fault, Trial, write_project
from tests.support.hosts import separate_hosts
from trainway.core.home import Home

PAUSE, STEPS_PER_EPOCH = 0.5, 23
# Each is a method of `Hosts`, its node, and the seconds until it ends.
FAULTS = {
    "killed processes": [("kill_rank", "node2", 0), ("kill_launcher", "node1", 0)],
    "power cuts of 5 s": [("cut_power", "node2", 5), ("cut_power", "node1", 5)],
}


def useful_share(kinds: list[tuple[str, str, int]], minutes: int) -> dict[str, float]:
    """Strike a run once a minute, and compare its progress with that of steps that nothing disturbs."""

    def after(seconds: float) -> object:
        return lambda trial: (steps := trial.steps()) and time.time() > steps[0][0] + seconds

    faults = [
        Fault(verb, node, after(30 + 60 * minute), seconds)
        for minute, (verb, node, seconds) in zip(range(minutes), cycle(kinds), strict=False)
    ]
    epochs = int(minutes * 60 / PAUSE / STEPS_PER_EPOCH) + 2
    with tempfile.TemporaryDirectory() as scratch, separate_hosts(cache=30) as hosts:
        home, spec = Home.open(Path(scratch, "home")), write_project(Path(scratch, "code"))
        trial = Trial(hosts, home, spec, [f"train.epochs={epochs}"], PAUSE)
        trial.carry_out(*faults, Fault("cancel", "", after(60 * minutes)), seconds=120 * minutes)
        steps = trial.steps()
    pace = median(b[0] - a[0] for a, b in pairwise(steps) if a[1] == b[1])
    reached = max(step for at, _, step in steps if at <= steps[0][0] + 60 * minutes)
    return {
        "faults": sum(bool(fault.began) for fault in faults),
        "useful_share": round((reached - 1) * pace / (60 * minutes), 3),
    }


def seconds_to_notice(report: Path) -> dict[str, object]:
    """Summarise the faults that `tests/integration/test_hosts.py` has recorded."""
    struck: dict[str, list[float | None]] = defaultdict(list)
    for entry in ElementTree.parse(report).iterfind(".//property[@name='fault']"):
        verb, _, _, seconds = json.loads(entry.attrib["value"])
        for name in (verb, "all"):
            struck[name].append(seconds)
    noticed = {verb: [s for s in seconds if s is not None] for verb, seconds in struck.items()}
    return {
        verb: {"faults": len(struck[verb]), "ended_an_attempt": len(seconds)}
        | ({"median": round(median(seconds), 1), "most": round(max(seconds), 1)} if seconds else {})
        for verb, seconds in noticed.items()
    }


if __name__ == "__main__":
    if sys.argv[1] == "notice":
        print(json.dumps(seconds_to_notice(Path(sys.argv[2])), indent=1))
    else:
        minutes = int(sys.argv[2]) if sys.argv[2:] else 6
        print(json.dumps({name: useful_share(kinds, minutes) for name, kinds in FAULTS.items()}))
