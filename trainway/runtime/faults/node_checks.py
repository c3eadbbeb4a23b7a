"""What a site's launcher may have got wrong about a rank's cores and GPUs."""

from __future__ import annotations

import os
from collections.abc import MutableMapping
from contextlib import suppress
from pathlib import Path

VISIBLE = "CUDA_VISIBLE_DEVICES"


def binding_warning(threads: int) -> str | None:
    """Return a warning if this rank is bound to fewer cores than it has threads."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else threads
    if cores >= threads:
        return None
    return (
        f"A rank has {threads} threads, but may use only {cores} of its node's cores, which is slow. "
        "Check how the launcher binds ranks, and the profile's cpus_per_node."
    )


def restore_node_gpus(env: MutableMapping[str, str], of_first_node: str | None) -> None:
    """Give a rank of a PBS job its node's GPUs, where mpiexec has passed on those of the first node.

    PBS's cgroups hook lists each node's own in a file beside the node file. Without that, the rank
    sees what its cgroup lets it.
    """
    if of_first_node is None or env.get(VISIBLE) != of_first_node:
        return
    del env[VISIBLE]
    with suppress(OSError, KeyError):
        for line in Path(f"{env['PBS_NODEFILE']}.env").read_text().splitlines():
            if line.startswith(f"{VISIBLE}="):
                env[VISIBLE] = line.partition("=")[2].replace("\\,", ",")
