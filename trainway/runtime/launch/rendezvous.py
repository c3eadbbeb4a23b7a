"""How ranks learn where rank 0 listens, when their launcher has not told them."""

from __future__ import annotations

import json
import os
import re
import socket
import tempfile
from pathlib import Path

from trainway.core.errors import TrainwayError
from trainway.core.files import read_json, write_json
from trainway.runtime.launch.network import HOST_VARIABLE, LOOPBACK
from trainway.runtime.placement import Placement
from trainway.runtime.shared_files import is_listed, read_patiently, wait_until

WAIT_SECONDS = 600
# What tells one launch from another: under Open MPI 5 and 4, PALS, and srun.
LAUNCH_IDS = (
    ("PMIX_NAMESPACE",),
    ("OMPI_MCA_ess_base_jobid",),
    ("PALS_APID",),
    ("SLURM_JOB_ID", "SLURM_STEP_ID"),
)

Address = tuple[str, int]


def advertised_host(place: Placement) -> str:
    """Return the address at which the other ranks reach this one."""
    if place.local_size == place.size:
        return LOOPBACK
    return os.environ.get(HOST_VARIABLE) or socket.gethostname()


def unused_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]


def exchange_address(file: Path, address: Address | None) -> Address:
    """Share an address through a file, and return it.

    The rank that passes an address writes it, and the others wait for it.
    """
    if address:
        write_json(file, address, durable=False)
        return address
    if not wait_until(lambda: is_listed(file), WAIT_SECONDS):
        raise TrainwayError(
            f"The rendezvous failed: rank 0 did not write {file} in {WAIT_SECONDS} s.",
            "Check that it started, and that all nodes share this folder.",
            code="distributed.rendezvous_timeout",
        )
    host, port = read_patiently(lambda: read_json(file))
    return host, port


def tf_config(folder: Path, place: Placement) -> str:
    """Build TensorFlow's `TF_CONFIG` for this rank.

    Every worker listens on a port of its own, and must know all the others'.
    """
    address = advertised_host(place), unused_port()
    exchange_address(folder / f"worker-{place.rank}.json", address)
    everyone = (
        exchange_address(folder / f"worker-{rank}.json", None) for rank in range(place.size)
    )
    workers = [f"{host}:{port}" for host, port in everyone]
    return json.dumps(
        {"cluster": {"worker": workers}, "task": {"type": "worker", "index": place.rank}}
    )


def file_for_this_launch(place: Placement) -> Path:
    """Choose the rendezvous file that all ranks of this launch, and no others, arrive at."""
    one_node = place.local_size == place.size
    named = next((names for names in LAUNCH_IDS if all(n in os.environ for n in names)), None)
    if not named and not one_node:
        raise TrainwayError(
            "These ranks have no way to find each other.",
            "Install mpi4py, set MASTER_ADDR and MASTER_PORT, or start them with `trainway launch`.",
            code="distributed.no_rendezvous",
        )
    parts = [os.environ[name] for name in named] if named else [str(os.getppid())]
    key = re.sub(r"\W", "-", "-".join([*parts, os.environ.get("SLURM_RESTART_COUNT", "0")]))
    folder = Path(tempfile.gettempdir()) if one_node else Path.cwd()
    return folder / f".trainway-{os.getuid()}-{key}.json"
