"""Which rank this process is, by the variables that its launcher has set."""

from __future__ import annotations

import os
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from typing import NamedTuple

from trainway.core.errors import TrainwayError
from trainway.runtime.launch.mpi import communicator

STARTS_RANKS_VARIABLE = "TRAINWAY_STARTS_RANKS"

Variables = Mapping[str, str]


class LauncherVariables(NamedTuple):
    """The names of the variables in which one launcher gives a process its rank and the world's size."""

    launcher: str
    rank: str
    size: str
    local_rank: str
    local_size: str


# Innermost first: torchrun may run under mpiexec, and mpiexec under srun. A batch script has
# SLURM_PROCID and SLURM_NTASKS too, though it is alone, so only a step's own count is believed.
LAUNCHERS = (
    LauncherVariables("torch", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    LauncherVariables(
        "mpi", *(f"OMPI_COMM_WORLD_{n}" for n in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
    ),
    LauncherVariables("mpi", "PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    LauncherVariables("mpi", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    LauncherVariables("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""),
)
OF_TORCHRUN = (*LAUNCHERS[0][1:], "GROUP_RANK", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True)
class Placement:
    """A process's rank and the number of ranks, in the job and on its node."""

    launcher: str = "none"
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    def variables(self) -> dict[str, str]:
        """Return the placement as torchrun's variables, which most scripts and libraries read."""
        numbers = self.rank, self.size, self.local_rank, self.local_size
        return dict(zip(LAUNCHERS[0][1:], map(str, numbers)))  # noqa: B905 (runs on Python 3.9)


def detect(env: Variables = os.environ, size: int | None = None) -> Placement:
    """Read this process's placement from its launcher's variables.

    `size` is used where the launcher does not give the world's size, as PALS may not.
    """
    present = [names for names in LAUNCHERS if _started_by(names, env)]
    if not present:
        return Placement()
    inner = present[0]
    if inner.size not in env and size is None:
        size = communicator(f"A launcher that does not set {inner.size}").size
    rank, size = _number(env, inner.rank), _number(env, inner.size, size or 1)
    for outer in present[1:]:
        if size == 1 and inner.launcher == "torch" and _number(env, outer.size, 1) > 1:
            raise alone_error(_number(env, outer.size), f"{inner.size} is 1")
    local_rank = next((_number(env, n.local_rank) for n in present if n.local_rank in env), rank)
    local_size = _number(env, inner.local_size, 0) or _tasks_on_this_node(env) or size
    if not 0 <= rank < size:
        raise TrainwayError(
            f"{inner.rank} is {rank}, but there are {size} ranks.", code="launch.rank_out_of_range"
        )
    # srun can speak PMI too, whether or not the program uses MPI.
    is_srun = inner.rank == "PMI_RANK" and inner.local_rank not in env and LAUNCHERS[-1] in present
    return Placement("srun" if is_srun else inner.launcher, rank, size, local_rank, local_size)


def hand_over(env: MutableMapping[str, str]) -> None:
    """Change a process's variables so that it can start its node's ranks, as under plain Python.

    On several nodes, `RANK` and `WORLD_SIZE` go on to count those.
    """
    alone = ("RANK", "WORLD_SIZE", "GROUP_RANK") if env.get("WORLD_SIZE") == "1" else ()
    for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE", *alone):
        env.pop(name, None)
    if "SLURM_JOB_NAME" in env:
        env["SLURM_JOB_NAME"] = "bash"  # Lightning's sign that srun has not started its ranks
    env[STARTS_RANKS_VARIABLE] = "1"


def alone_error(started: int, evidence: str) -> TrainwayError:
    """Build the error for ranks that were started together, but do not know of each other."""
    return TrainwayError(
        f"The launcher started {started} ranks, but each believes that it is alone: {evidence}.",
        "Unset any stale RANK and WORLD_SIZE. Use the mpiexec of the MPI that mpi4py loads; "
        "with srun, pass --mpi=pmix for Open MPI or --mpi=pmi2 for MPICH.",
        code="launch.isolated_ranks",
    )


def _started_by(names: LauncherVariables, env: Variables) -> bool:
    return names.rank in env and (names.size in env or names.rank == "PALS_RANKID")


def _number(env: Variables, name: str, default: int = 0) -> int:
    if not env.get(name, "0").strip().isdecimal():
        raise TrainwayError(
            f"The variable {name} is {env[name]!r}, which is not a whole number.",
            code="launch.bad_rank_variable",
        )
    return int(env.get(name, default))


def _tasks_on_this_node(env: Variables) -> int:
    if "SLURM_STEP_TASKS_PER_NODE" not in env:
        return 0
    return expand_counts(env["SLURM_STEP_TASKS_PER_NODE"])[_number(env, "SLURM_NODEID")]


def expand_counts(text: str) -> list[int]:
    """Expand Slurm's compressed list of counts: `4(x2),3` is 4, 4 and 3."""
    parts = (part.rstrip(")").partition("(x") for part in text.split(","))
    return [int(count) for count, _, times in parts for _ in range(int(times or 1))]
