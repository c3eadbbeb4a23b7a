"""What a job reserves, and how it is fitted to the GPUs that it gets."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from trainway.core.files import read_json_or
from trainway.runtime.job import Job, attempts_in
from trainway.runtime.records import AttemptStart
from trainway.runtime.reservations import gpus
from trainway.runtime.reservations.reservation import Reservation
from trainway.runtime.reservations.tickets import Ticket, run_key

WAITING_FILE = "waiting.txt"  # in a job's folder, with the reason, until its turn has come


def gpus_per_node(job: Job) -> int:
    shape = job.topology
    return 0 if shape.device == "cpu" else job.options.get("gpus", shape.processes_per_node)


def ticket_for(job: Job, gpu_ids: list[str]) -> Ticket:
    """Build the ticket of a job that may choose from these GPUs."""
    asked, shape = job.options["reservation"], job.topology
    most = least = gpus_per_node(job)
    if most and asked["takes_all_visible"]:
        most = least = len(gpu_ids)
    elif most and asked["takes_fewer_gpus"]:
        least = 1
    return Ticket(
        name=asked["name"],
        run=run_key(job.run_id),
        priority=asked["priority"],
        arrived=0 if job.name == "train" else job.created,  # A run's later jobs keep its place.
        cores=shape.processes_per_node * shape.threads if asked["reserves_cores"] else 0,
        megabytes=job.options.get("megabytes", 0),
        gpus=most,
        min_gpus=least,
        gpu_ids=gpu_ids if most else [],
    )


def join_queue(job: Job, folder: Path, arrived: float = 0) -> Reservation:
    """Put a job in this machine's queue. One that has begun on some number of GPUs keeps that."""
    ids = gpus.visible_ids(job.topology.device, job.python) if gpus_per_node(job) else []
    wanted, asked = ticket_for(job, ids), job.options["reservation"]
    starts = (read_json_or(one / "start.json", AttemptStart()) for one in attempts_in(folder))
    if had := [start["reserved_gpus"] for start in starts if start.get("reserved_gpus")]:
        count = max(wanted.min_gpus, min(wanted.gpus, had[-1]))
        wanted = replace(wanted, gpus=count, min_gpus=count)
    wanted = replace(wanted, arrived=arrived or wanted.arrived)
    return Reservation(wanted, asked["shares_gpus"], asked["callers"])


def move_in(job: Job, ids: list[str]) -> Job:
    """Show this process's children only these GPUs, and return the job fitted to their number."""
    if not ids:
        return job
    os.environ.update(gpus.variables_for(job.topology.device, ids))
    planned, count = gpus_per_node(job), len(ids)
    if count >= planned or not job.options["reservation"]["takes_fewer_gpus"]:
        return job
    if "gpus" not in job.options:
        return replace(job, topology=replace(job.topology, processes_per_node=count))
    # Its one process on each node starts the others itself.
    options = job.options | {"gpus": count}
    if "starts_ranks" in options:
        options["starts_ranks"] = count
    shape = replace(job.topology, threads=job.topology.threads // planned * count)
    settings = {**job.settings, "workers": count}
    return replace(job, topology=shape, options=options, settings=settings)
