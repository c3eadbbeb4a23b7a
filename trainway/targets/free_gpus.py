"""Choosing this machine's GPUs for the commands that never wait behind a run."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from trainway.runtime.reservations import gpus
from trainway.runtime.reservations.reservation import Reservation
from trainway.runtime.reservations.survey import survey
from trainway.runtime.reservations.tickets import Ticket, run_key
from trainway.spec.model import Compute
from trainway.targets.local import callers
from trainway.targets.profile import Profile
from trainway.targets.topology import Node


@contextmanager
def take_free_gpus(
    profile: Profile, machine: Node, name: str, python: str
) -> Iterator[tuple[Node, dict[str, str]]]:
    """Reserve the GPUs that are free now, for a command that must not wait.

    Yield the part of the machine to use, which is its CPU if no GPU is free, and the variables that
    select that.
    """
    most = profile.part_of(machine, Compute()).devices
    ids = gpus.visible_ids(machine.device, python) if most else []
    wanted = Ticket(name, run_key(uuid.uuid4().hex), gpus=most, min_gpus=1, gpu_ids=ids)
    with closing(Reservation(wanted, not profile.waits_for_other_programs, callers())) as place:
        if held := place.ticket.gpu_ids if place.claim() else []:
            yield replace(machine, devices=len(held)), gpus.variables_for(machine.device, held)
            return
    yield replace(machine, device="cpu", devices=0), {}


def unreserved_devices(machine: Node) -> list[str]:
    """Name torch's devices for a program that neither waits nor reserves, with the idle ones first.

    If runs hold all GPUs, that is the CPU.
    """
    if not machine.devices:
        return [machine.device]
    found = survey()
    ids = found.gpu_ids or list(map(str, range(machine.devices)))
    held = {gpu for ticket in found.tickets if ticket.holds for gpu in ticket.gpu_ids}
    free = sorted(set(ids) - held, key=lambda gpu: (gpu in found.other_programs, ids.index(gpu)))
    return [f"{machine.device}:{ids.index(gpu)}" for gpu in free] or ["cpu"]
