"""Giving a script that can start ranks itself the right number of processes."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from trainway.runtime import placement, rank_files
from trainway.runtime.hooks.warning import warn

ANY_DEVICES = ("auto", "-1", -1, None)
_made_a_trainer = False


class RankCountError(RuntimeError):
    """The script and the job disagree about who starts how many ranks."""


def _ranks_of_the_job() -> int:
    """Return the job's number of ranks, or 0 where the script has been left to start them."""
    if placement.STARTS_RANKS_VARIABLE in os.environ:
        return 0
    return int(os.environ.get("WORLD_SIZE", 1 if rank_files.VARIABLE in os.environ else 0))


def _refuse(ranks: int, *_: Any, **__: Any) -> NoReturn:
    raise RankCountError(
        f"Each of the job's {ranks} ranks starts ranks of its own. Set script.starts_ranks=true, "
        "or with `trainway launch` give -n 1."
    )


def adapt_lightning(module: Any) -> None:
    """Patch Lightning to use the job's number of devices and nodes.

    `Trainer` and `Fabric` start ranks only if no launcher seems to have done so.
    """
    kind = getattr(module, "Trainer", None) or module.Fabric
    construct = kind.__init__

    @functools.wraps(construct)
    def construct_for_the_job(self: Any, *args: Any, **kwargs: Any) -> None:
        if ranks := _ranks_of_the_job():
            kwargs |= _lightning_settings(kwargs.get("devices"), ranks)
        construct(self, *args, **kwargs)

    kind.__init__ = construct_for_the_job


def _lightning_settings(devices: Any, ranks: int) -> dict[str, int]:
    global _made_a_trainer
    is_first, _made_a_trainer = not _made_a_trainer, True
    per_node = int(os.environ.get("LOCAL_WORLD_SIZE", ranks))
    count = per_node if devices in ANY_DEVICES else _count(devices)
    if count == 1 and ranks > 1 and not is_first:  # Lightning's way to test on one device
        return {}
    if count == per_node:
        chosen = {"devices": count} if devices in ANY_DEVICES else {}
        return chosen | {"num_nodes": ranks // per_node}
    advice = f"Set compute.processes_per_node={count}, or leave `devices` out."
    if count == 1:
        warn(f"Lightning has devices=1, so each of the {ranks} ranks trains alone. {advice}")
    elif ranks > 1:
        raise RankCountError(f"Lightning wants {count} ranks on a node, not {per_node}. {advice}")
    else:
        placement.hand_over(os.environ)
        _share_threads(count)
    return {}


def _count(devices: Any) -> int:
    """Count the devices in Lightning's `devices`, which is a number or a list, and either may be text."""
    if isinstance(devices, str) and "," in devices:
        return len([device for device in devices.split(",") if device.strip()])
    return (
        len(devices)
        if hasattr(devices, "__len__") and not isinstance(devices, str)
        else int(devices)
    )


def _share_threads(count: int) -> None:
    torch = sys.modules["torch"]
    threads = max(1, torch.get_num_threads() // count)
    torch.set_num_threads(threads)
    os.environ.update(OMP_NUM_THREADS=str(threads), MKL_NUM_THREADS=str(threads))


def adapt_spawn(module: Any) -> None:
    """Patch `mp.spawn` so that a rank may start workers, but those cannot form a process group."""
    start = module.start_processes
    signature = inspect.signature(start)

    @functools.wraps(start)
    def start_guarded(*args: Any, **kwargs: Any) -> Any:
        call, ranks = signature.bind(*args, **kwargs), _ranks_of_the_job()
        if ranks > 1 and call.arguments.get("nprocs", 1) > 1:
            call.arguments["fn"] = functools.partial(_without_group, ranks, call.arguments["fn"])
        return start(*call.args, **call.kwargs)

    module.start_processes = start_guarded


def _without_group(ranks: int, work: Callable[..., Any], *args: Any) -> Any:
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    if c10d:
        c10d.rendezvous = functools.partial(_refuse, ranks)
    return work(*args)


def adapt_torchrun(module: Any) -> None:
    """Patch torchrun to refuse to start ranks inside a rank.

    Accelerate starts its ranks through it too.
    """
    if (ranks := _ranks_of_the_job()) > 1:
        module.launch_agent = functools.partial(_refuse, ranks)
