"""One process's place in its machine's queue.

There is no lock on the queue, since a suspended process could keep one for ever. A job writes its
claim, and then reads the others'. Of two that claim the same thing, at least one sees that, and
withdraws.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from trainway.runtime.reservations import gpus, turns
from trainway.runtime.reservations.allocation import capacity, enclosing_allocation
from trainway.runtime.reservations.tickets import (
    BLOCKED,
    KEPT,
    RUNNING,
    WAITING,
    Ticket,
    TicketFile,
    read_tickets,
    remove_ticket,
)

POLL_SECONDS, NVML_SECONDS = 0.25, 5
# For which other programs must be in a job's way before later jobs pass it. The GPUs of a job that
# has just been killed look like that for a moment.
BLOCKED_SECONDS = 20


class Reservation:
    """A ticket in the queue, from its arrival until `close`.

    Args:
        wanted: What to wait for. More than the machine has counts as all of it.
        shares_gpus: Whether a GPU is free though another program is using it.
        callers: Processes that wait for this job, and whose use of a GPU does not count.

    Attributes:
        reason: Why the last `offer` gave nothing.
        is_blocked: Whether other programs have been in its way for long, at the last `offer`.
        problem: Why other jobs cannot see this one, if they cannot.
    """

    def __init__(
        self, wanted: Ticket, shares_gpus: bool = False, callers: Collection[int] = ()
    ) -> None:
        self.capacity, now = capacity(), time.time()
        self.wanted = self.ticket = replace(
            wanted,
            cores=min(wanted.cores, self.capacity[0]),
            megabytes=min(wanted.megabytes, self.capacity[1]),
            gpus=min(wanted.gpus, len(wanted.gpu_ids)),
            min_gpus=min(wanted.min_gpus, len(wanted.gpu_ids)),
            arrived=wanted.arrived or now,
            since=now,
        )
        # An allocation's GPUs are its own, whatever else it runs on them.
        self._asks_nvml = bool(self.wanted.gpus) and not (shares_gpus or enclosing_allocation())
        self._callers, self._unblocked_at = callers, time.monotonic()
        self._asked: tuple[object, dict[str, str]] = None, {}
        self.reason = self.problem = ""
        self.is_blocked = False
        self._file: TicketFile | None = None
        try:
            self._file = TicketFile()
            self._file.write(self.ticket)
        except OSError as error:
            self.problem = f"Other runs cannot see this one's reservation: {error}."

    def _write(self, ticket: Ticket) -> None:
        if ticket != self.ticket and self._file:
            with suppress(OSError):
                self._file.write(ticket)
        self.ticket = ticket

    def _read_others(self) -> tuple[list[Ticket], list[Ticket]]:
        """Read the other jobs' tickets, and apart from them those that were kept for this one."""
        own_file, mine = self._file and self._file.name, self.wanted
        others = [one for one in read_tickets() if one.file != own_file]
        kept = [o for o in others if (o.state, o.uid, o.run) == (KEPT, mine.uid, mine.run)]
        return [one for one in others if one not in kept], kept

    def _gpus_in_use(self, others: list[Ticket]) -> dict[str, str]:
        """Ask NVML, which is slow, every few seconds and whenever a job has started or ended."""
        moment = time.monotonic() // NVML_SECONDS, [one.file for one in others if one.holds]
        if self._asks_nvml and moment != self._asked[0]:
            self._asked = moment, gpus.gpus_in_use(self._callers)
        return self._asked[1]

    def offer(self, is_blocked_elsewhere: bool = False) -> list[str] | None:
        """Return the GPUs with which the job could start now, or None if it must wait.

        Later jobs pass one that is blocked, here or on another of its hosts.
        """
        (others, kept), mine = self._read_others(), self.wanted
        for one in kept:
            heir = replace(mine, gpu_ids=one.gpu_ids[: mine.gpus])
            is_enough = len(heir.gpu_ids) >= mine.min_gpus
            if is_enough and not turns.collides(heir, others, self.capacity):
                return heir.gpu_ids
        in_use = self._gpus_in_use(others)
        foreign = turns.used_by_other_programs(mine, others, in_use)
        if not (is_short := len(mine.gpu_ids) - len(foreign) < mine.min_gpus):
            self._unblocked_at = time.monotonic()
        self.is_blocked = is_short and time.monotonic() - self._unblocked_at > BLOCKED_SECONDS
        state = BLOCKED if self.is_blocked or is_blocked_elsewhere else WAITING
        self._write(replace(mine, state=state))
        if (offered := turns.offer(mine, others, self.capacity, in_use)) is None:
            self.reason = turns.reason_to_wait(mine, others, in_use)
        return offered

    def claim(self, count: int | None = None) -> bool:
        """Take what is on offer, or just `count` of its GPUs, and return whether the job may start."""
        if (offered := self.offer()) is None or len(offered) < (count or 0):
            return False
        self._write(replace(self.wanted, gpu_ids=offered[:count], state=RUNNING, since=time.time()))
        others, kept = self._read_others()
        if turns.collides(self.ticket, others, self.capacity):
            self.withdraw()
            return False
        for one in kept:
            remove_ticket(one.file)
        return True

    def withdraw(self) -> None:
        """Give back whatever was claimed, and wait in the same place again."""
        if self.ticket.holds:
            self._write(self.wanted)

    def wait(self, report: Callable[[str], object], should_stop: Callable[[], bool] = bool) -> bool:
        """Wait for the job's turn, and claim it. Return False if it should stop before then.

        `report` gets the reason for waiting at each look.
        """
        while not self.claim():
            if should_stop():
                return False
            report(self.reason)
            time.sleep(POLL_SECONDS)
        return True

    def close(self, hand_over: bool = False) -> None:
        """Leave the queue.

        With `hand_over`, the run's next job has a minute to take this one's place, if others are
        waiting for it.
        """
        is_kept = hand_over and any(not one.holds for one in self._read_others()[0])
        if is_kept:
            self._write(replace(self.ticket, state=KEPT))
        if self._file:
            self._file.close(remove=not is_kept)
            self._file = None
