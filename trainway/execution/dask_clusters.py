"""Starting Dask clusters, or joining one.

Whoever reaches a scheduler can run code on its workers. So ours take only connections that hold a
key, which is made for each cluster and lies in a private folder.
"""

from __future__ import annotations

import logging
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import Queue
from typing import TYPE_CHECKING, Any

import dask
from distributed import Client, LocalCluster, Security, Status
from distributed.comm import get_address_host

from trainway.core.errors import BadInput, TrainwayError
from trainway.runtime import fast_start, processes
from trainway.runtime.faults.diagnosis import tail
from trainway.runtime.launch import network
from trainway.runtime.launch.network import LOOPBACK

if TYPE_CHECKING:
    from trainway.execution.workers import Plan

CONNECT_SECONDS = 10
POLL_SECONDS = 15  # between two queries of a batch scheduler
NO_PAGES = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
QUIET: dict[str, object] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "10GB",
    "distributed.admin.low-level-log-length": 0,
    "distributed.worker.preload": [],
}
WORKER_OPTIONS = ["--no-dashboard", f"--dashboard-address={LOOPBACK}:0"]


@dataclass
class Cluster:
    """A client of a Dask cluster, with a check that raises once its workers have gone."""

    client: Any
    require_alive: Callable[[], None]
    size: int | None = None

    def threads(self) -> int:
        """Return how many tasks the cluster runs at once."""
        if self.size is None:
            self.size = max(1, sum(self.client.nthreads().values()))
        return self.size


def open_cluster(plan: Plan, count: int, folder: Path) -> AbstractContextManager[Cluster]:
    """Start or join the cluster that a plan asks for, for the length of a `with` block."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    if "://" in plan.where:
        return _join_existing(plan.where)
    return (
        _start_in_batch_jobs(plan, folder)
        if plan.job
        else start_local_cluster(count, folder, plan.threads)
    )


def create_security(folder: Path) -> Any:
    """Write a new TLS key into `folder`, and return Dask's `Security` for it."""
    made: Any = Security.temporary()
    (key := folder / "dask.pem").touch(0o600)
    key.write_text(made.tls_client_key + made.tls_client_cert)
    roles = {f"tls_{role}_cert": str(key) for role in ("client", "scheduler", "worker")}
    return Security(require_encryption=True, tls_ca_file=str(key), **roles)


def worker_variables(folder: Path, threads: int) -> dict[str, str]:
    """Return the environment variables that give a worker its settings, its key and its threads."""
    settings = QUIET | {
        "distributed.comm.require-encryption": True,
        "distributed.comm.tls.ca-file": str(folder / "dask.pem"),
        "distributed.comm.tls.worker.cert": str(folder / "dask.pem"),
    }
    names = {key: "DASK_" + key.upper().replace(".", "__").replace("-", "_") for key in settings}
    pools = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
    dask_variables = {names[key]: value for key, value in settings.items()}
    return {name: str(value) for name, value in (dask_variables | pools).items()}


@contextmanager
def start_scheduler(host: str, folder: Path) -> Iterator[Any]:
    """Start a scheduler in this process, and yield its client."""
    options: dict[str, object] = {"scheduler_kwargs": NO_PAGES, "silence_logs": logging.CRITICAL}
    with (
        dask.config.set(QUIET),
        LocalCluster(
            n_workers=0, host=host, security=create_security(folder), **options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def start_workers(
    address: str, host: str, folder: Path, names: Sequence[int], threads: int, tasks: int = 1
) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Start a worker process for each of `names`, and kill them when the block ends.

    Each runs `tasks` at once, which may use `threads`.

    Dask's own way to start them would run the user's main module again in each.
    """
    argv = [
        *fast_start.command(sys.executable, "distributed.cli.dask_worker"),
        address,
        *WORKER_OPTIONS,
    ]
    argv += [f"--host={host}", f"--nthreads={tasks}", "--no-nanny", "--memory-limit=0"]
    argv += ["--death-timeout=60", "--local-directory=."]
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = os.environ | worker_variables(folder, threads) | {"PYTHONPATH": os.pathsep.join(paths)}
    started: list[subprocess.Popen[bytes]] = []
    try:
        for name in names:
            with (folder / f"dask-worker-{name}.log").open("ab") as log:
                started.append(
                    subprocess.Popen(
                        [*argv, f"--name={name}"],
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        cwd=folder,
                        env=env,
                        start_new_session=True,
                        preexec_fn=processes.dies_with_parent(),
                    )
                )
        yield started
    finally:
        for process in started:
            if process.poll() is None:
                processes.send(-process.pid, signal.SIGKILL)
            process.wait()


def workers_ended_error(folder: Path) -> TrainwayError:
    """Build the error for workers that have all ended, with the end of their logs."""
    lines = [line for log in sorted(folder.glob("*.log")) for line in tail(log, 6).splitlines()]
    return TrainwayError(
        "\n".join(["Dask's workers have ended.", *lines[-12:]]),
        "They may lack memory or packages. What they had finished is kept, so try again.",
        code="dask.workers_died",
    )


@contextmanager
def start_local_cluster(count: int, folder: Path, threads: int = 1) -> Iterator[Cluster]:
    """Start a scheduler and `count` workers on this machine."""
    with (
        start_scheduler(LOOPBACK, folder) as client,
        start_workers(client.scheduler.address, LOOPBACK, folder, range(count), threads) as workers,
    ):

        def require_alive() -> None:
            if all(process.poll() is not None for process in workers):
                raise workers_ended_error(folder)

        yield Cluster(client, require_alive, count)


@contextmanager
def _join_existing(address: str) -> Iterator[Cluster]:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise BadInput(
            f"No scheduler of Dask answers at {address}: {error}.",
            "Start it, or set data.dask=auto.",
            code="dask.scheduler_unreachable",
        ) from error

    def require_alive() -> None:
        if client.status != "running":
            raise TrainwayError(
                f"The scheduler of Dask at {address} has gone.",
                "Try again.",
                code="dask.scheduler_lost",
            )

    with client:
        yield Cluster(client, require_alive)


def _cluster_class(scheduler_kind: str) -> Any:
    """Import dask-jobqueue's cluster class for Slurm or PBS.

    Importing dask-jobqueue 0.9 installs a handler for Ctrl-C, which is an error outside the main
    thread. It has no option against that, so it is given nothing to install it with.
    """
    install_handler = signal.signal
    signal.signal = lambda *_: None
    try:
        from dask_jobqueue import PBSCluster, SLURMCluster  # noqa: PLC0415 (see above)
    finally:
        signal.signal = install_handler
    return {"slurm": SLURMCluster, "pbs": PBSCluster}[scheduler_kind]


def _place_for_scheduler(plan: Plan) -> dict[str, object]:
    """Choose the address that leads to the cluster's nodes, unless the profile names an interface.

    Dask would take the one that leads to the internet, or else this host's own name.
    """
    if plan.job["interface"]:
        return {}
    link = network.choose_link(network.cluster_nodes(plan.where), {})
    return {"host": link.address} if link else {}


@contextmanager
def _start_in_batch_jobs(plan: Plan, folder: Path) -> Iterator[Cluster]:
    kind = _cluster_class(plan.where)
    job = plan.job
    submissions: Queue[Any] = Queue()
    options = {
        "job_cls": _job_class(kind.job_cls, job["script"], folder, submissions),
        "cores": job["cores"],
        "processes": job["cores"],
        "memory": "1GB",  # it insists; the script asks for the profile's
        "python": shlex.quote(job["python"] or sys.executable),
        "interface": job["interface"],
        "security": create_security(folder),
        "shared_temp_directory": str(folder),
        "scheduler_options": NO_PAGES | _place_for_scheduler(plan),
        "worker_extra_args": [*WORKER_OPTIONS, "--memory-limit=0"],
    }
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(QUIET))
        try:
            cluster = stack.enter_context(kind(**options))
        except (OSError, ValueError) as error:
            raise BadInput(
                f"Cannot start Dask's scheduler: {error}", code="dask.scheduler_start_failed"
            ) from error
        cluster.scale(jobs=job["jobs"])
        ids = [submissions.get() for _ in range(job["jobs"])]
        if refusals := [result for result in ids if isinstance(result, Exception)]:
            reason = " ".join(str(refusals[0]).rpartition("stderr:")[2].split())
            raise BadInput(f"Cannot queue Dask's workers: {reason}", code="dask.workers_refused")
        client = stack.enter_context(Client(cluster, set_as_default=False))
        polled_at = time.monotonic()

        def require_alive() -> None:
            nonlocal polled_at
            if not client.nthreads() and time.monotonic() - polled_at > POLL_SECONDS:
                polled_at = time.monotonic()
                if not any(_is_queued(plan.where, id) for id in ids):
                    raise workers_ended_error(folder)

        yield Cluster(client, require_alive, job["jobs"] * job["cores"])


def _is_queued(kind: str, job_id: str) -> bool:
    """Tell whether a batch job is still queued or running.

    If the scheduler does not answer, assume so.
    """
    argv = ["squeue", "-h", "-j", job_id] if kind == "slurm" else ["qstat", job_id]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    gone = any(words in done.stderr for words in ("Invalid job id", "Unknown Job", "has finished"))
    return bool(done.stdout.strip()) or (done.returncode != 0 and not gone)


def _job_class(base: Any, lines: Sequence[str], folder: Path, submissions: Queue[Any]) -> Any:
    """Subclass dask-jobqueue's job, to use the profile's script and to report each submission.

    The stock script quotes no path and knows nothing of the profile, and a refusal would only be
    logged. Here each job's id, or its refusal, goes into `submissions`.
    """
    variables: Mapping[str, str] = worker_variables(folder, 1)
    exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]

    class Job(base):
        # A site may print a banner first, and PBS's id ends in its server's name.
        job_id_regexp = r"(?m)^(?:Submitted batch job )?(?P<job_id>\d+[\w.-]*)( on cluster.*)?\s*$"

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"security": None})
            self._python = options["python"]

        async def start(self) -> None:
            try:
                await super().start()
            except (RuntimeError, OSError, ValueError) as refusal:
                self.status = Status.closed
                submissions.put(refusal)
            else:
                submissions.put(self.job_id)

        def job_script(self) -> str:
            header = [line for line in lines if line.startswith(("#!", "#SBATCH", "#PBS"))]
            log = f'exec >>{shlex.quote(str(folder))}/"worker-$$.log" 2>&1'
            command = self._command_template
            if "--interface" not in command:  # or it would listen at its node's own name
                peer = shlex.quote(get_address_host(self.scheduler))
                command += f' --host "$({self._python} -m {network.__name__} {peer})"'
            start = [f"cd {shlex.quote(str(folder))}", f"exec {command}\n"]
            return "\n".join([*header, log, *lines[len(header) :], *exports, *start])

    return Job
