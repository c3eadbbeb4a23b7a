"""Choosing the hosts on which a job will start soonest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from trainway.runtime.job import Job
from trainway.runtime.reservations import turns
from trainway.runtime.reservations.jobs import ticket_for
from trainway.runtime.reservations.survey import Survey
from trainway.runtime.reservations.tickets import KEPT

Host = TypeVar("Host")


def choose_hosts(job: Job, surveys: Mapping[Host, Survey]) -> list[Host]:
    """Choose up to one host for each of the job's nodes, among those that are large enough for it."""
    if "reservation" not in job.options:
        return list(surveys)[: job.topology.nodes]
    knows_gpus = any(found.gpu_ids for found in surveys.values())  # NVML lists only NVIDIA's.
    ranked = {}
    for host, found in surveys.items():
        mine = replace(ticket_for(job, found.gpu_ids), arrived=found.time)
        if (knows_gpus and mine.min_gpus > len(found.gpu_ids)) or mine.megabytes > found.megabytes:
            continue
        size = found.cores, found.megabytes
        offered = turns.offer(mine, found.tickets, size, found.other_programs)
        ranked[host] = (
            not any((one.state, one.run) == (KEPT, mine.run) for one in found.tickets),
            offered is None,
            -len(offered or ()),
            sum(not one.holds for one in found.tickets),
            len(found.tickets),
        )
    return sorted(ranked, key=ranked.__getitem__)[: job.topology.nodes]
