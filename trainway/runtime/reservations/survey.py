"""Describing a machine and its queue. As a program, it prints that, on Python 3.9 or newer."""

from __future__ import annotations

import glob
import json
import os
import platform
import sys
import time
from dataclasses import asdict, dataclass, field

from trainway.runtime.reservations import gpus, turns
from trainway.runtime.reservations.allocation import capacity, enclosing_allocation
from trainway.runtime.reservations.tickets import Ticket, read_tickets

GPU_DEVICE_FILES = ("/dev/nvidia*", "/dev/kfd", "/dev/dri/render*", "/dev/dxg")


@dataclass(frozen=True)
class Survey:
    """A machine's size and its queue, or those of the allocation that this process runs in."""

    cores: int
    megabytes: int
    system: str  # like Linux
    processor: str  # like x86_64
    may_have_devices: bool  # or else torch need not be asked, which takes seconds
    gpu_ids: list[str]  # of the NVIDIA GPUs
    driver: str  # NVIDIA's version
    other_programs: dict[str, str]  # what uses each GPU that no ticket holds
    tickets: list[Ticket]
    users: list[str]  # of each ticket
    python: str = ""  # the real path and the version of the interpreter that has looked
    time: float = field(default_factory=time.time)  # by the machine's clock

    @property
    def busy_gpus(self) -> int:
        held = {gpu for ticket in self.tickets if ticket.holds for gpu in ticket.gpu_ids}
        return len({*held, *self.other_programs})

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Survey:
        stored = json.loads(text)
        return cls(**{**stored, "tickets": [Ticket(**ticket) for ticket in stored["tickets"]]})


def survey(with_gpus: bool = True) -> Survey:
    """Describe this machine. Without `with_gpus`, no time is spent on asking about those."""
    allocation, tickets = enclosing_allocation(), read_tickets()
    with_gpus = with_gpus and (not allocation or allocation.has_gpus)
    # On Linux, an accelerator always has a device file.
    has_files = sys.platform != "linux" or any(map(glob.glob, GPU_DEVICE_FILES))
    nvidia = gpus.nvidia_gpus() if with_gpus else []
    ids = gpus.visible_ids("cuda", python=None) if nvidia else []
    in_use = gpus.gpus_in_use() if ids and not allocation else {}
    foreign = turns.used_by_other_programs(Ticket("", "", gpu_ids=ids), tickets, in_use)
    return Survey(
        *capacity(),
        system=platform.system(),
        processor=platform.machine(),
        may_have_devices=with_gpus and has_files,
        gpu_ids=ids,
        driver=nvidia[0].driver if nvidia else "",
        other_programs={gpu: in_use[gpu] for gpu in foreign},
        tickets=tickets,
        users=[ticket.user for ticket in tickets],
        python=f"{os.path.realpath(sys.executable)} {'.'.join(platform.python_version_tuple()[:2])}",
    )


if __name__ == "__main__":
    print(survey().to_json())
