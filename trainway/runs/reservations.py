"""What a run asks of a machine's queue, where no scheduler shares the machine out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from trainway.runs.run import Run
from trainway.runtime.job import ReservationOptions
from trainway.runtime.reservations.reservation import Reservation
from trainway.runtime.reservations.tickets import Ticket, run_key
from trainway.spec.fields import megabytes_in
from trainway.spec.model import Spec
from trainway.targets.local import callers
from trainway.targets.topology import can_take_fewer_gpus

GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


def options_for(run: Run, job_name: str) -> ReservationOptions:
    """Build the options with which one of the run's jobs takes its turn."""
    record, spec, compute = run.read(), run.spec, run.spec.compute
    is_training = job_name == "train"
    # A trial's threads and GPUs may be only the share that its sweep has worked out.
    written = Run(run.home, record.parent).spec if record.parent else spec
    is_scored_by_a_job = not spec.script or bool(spec.script.evaluate)
    return {
        "name": spec.name,
        "priority": compute.priority,
        "reserves_cores": _gives_threads(written),
        "takes_fewer_gpus": can_take_fewer_gpus(compute, spec.train)
        or (not is_training and compute.processes_per_node == "auto"),
        "takes_all_visible": not record.parent and any(name in spec.env for name in GPU_VARIABLES),
        "shares_gpus": not run.target.profile.waits_for_other_programs,
        "callers": callers() if run.target.is_this_machine else [],
        "hands_over": is_training and is_scored_by_a_job and not record.parent,
    }


def _gives_threads(spec: Spec) -> bool:
    is_swept = bool(spec.sweep and "compute.threads" in spec.sweep.space)
    return spec.compute.threads != "auto" or is_swept


@contextmanager
def reserve_here(run: Run, workers: int) -> Iterator[None]:
    """Wait for, and hold, the cores and memory of workers that the driver itself starts."""
    compute = run.spec.compute
    wanted = Ticket(
        run.spec.name,
        run_key(run.id),
        compute.priority,
        cores=0 if compute.threads == "auto" else workers * compute.threads,
        megabytes=workers * megabytes_in(compute.memory) if compute.memory else 0,
    )
    with closing(Reservation(wanted)) as reservation:
        reservation.wait(lambda reason: run.progress(f"Queued: {reason}"))
        yield
