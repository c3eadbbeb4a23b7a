"""Deciding from the tickets whose turn it is.

A job may use what is neither held nor needed by a job before it. So a small job passes a large
one only where that cannot delay it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from trainway.core.formatting import counted
from trainway.runtime.reservations.tickets import WAITING, Ticket

MAX_NAMED = 5  # tickets, in the reason for waiting


def offer(
    mine: Ticket, others: Sequence[Ticket], capacity: tuple[int, int], in_use: Collection[str] = ()
) -> list[str] | None:
    """Return the GPUs with which a job may start now, or None if it must wait.

    Args:
        mine: The job's ticket.
        others: All other tickets, in the queue's order.
        capacity: The machine's cores and megabytes.
        in_use: The GPUs that any program is using.
    """
    holders = [one for one in others if one.holds]
    ahead = _ahead_of(mine, others)
    taken = {*in_use, *(gpu for one in holders for gpu in one.gpu_ids)}
    for one in ahead:
        taken.update([gpu for gpu in one.gpu_ids if gpu not in taken][: one.gpus])
    free = [gpu for gpu in mine.gpu_ids if gpu not in taken]
    fits = len(free) >= mine.min_gpus and _has_room(mine, [*holders, *ahead], capacity)
    return free[: mine.gpus] if fits else None


def collides(claim: Ticket, others: Sequence[Ticket], capacity: tuple[int, int]) -> bool:
    """Tell whether another job holds what this one has just claimed."""
    holders = [one for one in others if one.holds]
    is_shared = any(set(claim.gpu_ids) & set(one.gpu_ids) for one in holders)
    return is_shared or not _has_room(claim, holders, capacity)


def _ahead_of(mine: Ticket, others: Sequence[Ticket]) -> list[Ticket]:
    return [one for one in others if one.state == WAITING and one.place < mine.place]


def _has_room(mine: Ticket, others: Sequence[Ticket], capacity: tuple[int, int]) -> bool:
    cores = capacity[0] - sum(one.cores for one in others)
    megabytes = capacity[1] - sum(one.megabytes for one in others)
    return mine.cores <= max(0, cores) and mine.megabytes <= max(0, megabytes)


def size_of(ticket: Ticket) -> str:
    """Describe what a job holds or waits for, like `GPUs 0, 1 and 8 cores`."""
    parts = []
    if ticket.holds and ticket.gpu_ids:
        parts.append(f"GPU{'s' if ticket.gpu_ids[1:] else ''} {', '.join(ticket.gpu_ids)}")
    elif ticket.gpus:
        least = f"{ticket.min_gpus} to " if ticket.min_gpus < ticket.gpus else ""
        parts.append(least + counted(ticket.gpus, "GPU"))
    if ticket.cores:
        parts.append(counted(ticket.cores, "core"))
    if ticket.megabytes:
        parts.append(f"{round(ticket.megabytes / 1024, 2):g}G of memory")
    return " and ".join(parts) or "nothing"


def reason_to_wait(mine: Ticket, others: Sequence[Ticket], in_use: Mapping[str, str]) -> str:
    """Say what a job needs, and who holds it or is before it."""

    def competes(one: Ticket) -> bool:
        shares_gpus = set(mine.gpu_ids) & set(one.gpu_ids)
        return bool(shares_gpus or (mine.cores and one.cores) or (mine.megabytes and one.megabytes))

    rivals = list(filter(competes, others))
    lines = [f"{one.user}'s {one.name} holds {size_of(one)}." for one in rivals if one.holds]
    lines += [
        f"{one.user}'s {one.name} is before it, for {size_of(one)}."
        for one in _ahead_of(mine, rivals)
    ]
    if len(lines) > MAX_NAMED:
        lines[MAX_NAMED:] = ["`trainway queue` lists the others."]
    if foreign := used_by_other_programs(mine, others, in_use):
        named = ", ".join(f"GPU {gpu} ({in_use[gpu]})" for gpu in foreign)
        lines.append(f"Other programs use {named}; a profile's `share_gpus: true` ignores them.")
    return " ".join([f"it needs {size_of(replace(mine, state=WAITING))}.", *lines])


def used_by_other_programs(
    mine: Ticket, others: Sequence[Ticket], in_use: Collection[str]
) -> list[str]:
    """List the GPUs that a job could choose, and that are in use though no ticket holds them."""
    held = {gpu for one in others if one.holds for gpu in one.gpu_ids}
    return [gpu for gpu in mine.gpu_ids if gpu in in_use and gpu not in held]
