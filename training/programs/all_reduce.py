"""Times an all-reduce for `trainway doctor`, and writes the result to the file that it is given."""

from __future__ import annotations

import os
import socket
import sys
import time
from pathlib import Path

import torch

import trainway
from trainway.core.files import write_json
from trainway.runtime.launch.network import HOST_VARIABLE

MEBIBYTES = 16
REPEATS = 10
TRANSPORTS = {
    "nccl": "NCCL's own choice of links",
    "xccl": "oneCCL's own choice of links",
    "mpi": "MPI",
}


def _describe_link() -> str:
    """Name the interface and the address that this rank was given."""
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "the default interface")
    return " ".join(filter(None, [interface, os.environ.get(HOST_VARIABLE)]))


def main(result: Path) -> None:
    world = trainway.setup()
    values = torch.full((MEBIBYTES * 2**18,), world.rank + 1.0, device=world.device)
    correct = bool((world.all_reduce(values) == world.size * (world.size + 1) / 2).all())
    started = time.perf_counter()
    for _ in range(REPEATS):
        torch.distributed.all_reduce(values)
    values[0].item()  # waits for the device
    speed = MEBIBYTES * 2**20 * REPEATS / (time.perf_counter() - started)
    links = dict(world.all_gather((socket.gethostname(), _describe_link())))
    if world.is_main:
        found = {"ranks": world.size, "device": world.device.type, "backend": world.backend}
        transport = TRANSPORTS.get(world.backend, "TCP")
        found |= {"transport": transport, "links": links}
        write_json(result, found | {"bytes_per_second": speed, "correct": correct})
    trainway.cleanup()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
