"""Reaching MPI through mpi4py."""

from __future__ import annotations

from typing import Any

from trainway.core.errors import BadInput
from trainway.core.extras import install_command


def communicator(purpose: str) -> Any:
    """Return `MPI.COMM_WORLD`. Without MPI, raise `BadInput` with a message that names `purpose`."""
    try:
        from mpi4py import MPI  # noqa: PLC0415 (optional package)
    except (ImportError, RuntimeError) as error:  # the latter, when it finds no MPI library
        raise BadInput(
            f"{purpose} needs mpi4py and an MPI library: {str(error).splitlines()[0]}.",
            f"{install_command('mpi')}. Where the site has no MPI, also: pip install mpich",
            code="distributed.missing_mpi",
        ) from error
    return MPI.COMM_WORLD
