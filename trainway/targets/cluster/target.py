"""A Slurm or PBS cluster as a target."""

from collections.abc import Iterator
from dataclasses import replace

from trainway.core.errors import BadInput
from trainway.core.home import STORAGE_FOLDERS, Home
from trainway.execution.workers import Plan, WorkerJob
from trainway.runtime.job import Topology
from trainway.spec.fields import seconds_in
from trainway.spec.issues import ValidationIssue
from trainway.spec.model import Compute, Spec
from trainway.targets import launcher_settings
from trainway.targets.base import Target, refuse_ranks_without_launcher, refuse_srun
from trainway.targets.checks import Checks
from trainway.targets.cluster import batch_script
from trainway.targets.cluster.batch_system import Request
from trainway.targets.cluster.doctor import cluster_checks, cluster_evidence
from trainway.targets.cluster.environments import ClusterEnvironments
from trainway.targets.cluster.scheduler import ClusterScheduler
from trainway.targets.cluster.settings import ClusterProfile
from trainway.targets.cluster.storage import ClusterStorage
from trainway.targets.profile import requested_by
from trainway.targets.topology import Node

DASK_JOBS, DASK_CORES, DASK_SECONDS = 2, 1, 3600  # unless the settings or the profile say
ALL_MEMORY = (
    "Here a job that names no memory gets all of a node's, so no other can use the remaining GPUs. "
    "Set the profile's `memory` to a node's, or set compute.memory."
)


class ClusterTarget(Target):
    """A Slurm or PBS cluster whose nodes share a file system."""

    settings = ClusterProfile
    profile: ClusterProfile
    scheduler: ClusterScheduler
    storage: ClusterStorage
    environments: ClusterEnvironments

    def __init__(self, profile: ClusterProfile, home: Home, offline: bool = False) -> None:
        super().__init__(profile, home, offline)
        self.storage = self.login_node = ClusterStorage(profile, home, offline)
        self.scheduler = self.arrays = ClusterScheduler(profile, self.storage)
        self.is_elastic = profile.kind == "slurm"
        self.environments = ClusterEnvironments(self.scheduler)

    def describe_node(self, compute: Compute, python: str) -> Node:
        return self.profile.node_for(compute)

    def validate(self, spec: Spec) -> Iterator[ValidationIssue]:
        profile = self.profile
        yield from refuse_ranks_without_launcher(spec)
        if profile.kind != "slurm":
            yield from refuse_srun(spec)
        elif spec.compute.backend == "mpi" and not profile.mpi:
            problem = "set `mpi: pmix` or `mpi: pmi2` in the profile."
            yield ValidationIssue("compute.backend", "mpi", problem)
        if not (spec.environment.is_custom or profile.python or profile.ssh):
            yield from launcher_settings.missing_packages(spec.compute)

    def provision(
        self, compute: Compute, topology: Topology, only_check: bool = False
    ) -> list[str]:
        seconds, options = seconds_in(compute.time_limit), requested_by(compute)
        request = batch_script.request_of(
            self.profile, topology, compute.launcher, seconds, options
        )
        request = replace(request, min_nodes=compute.min_nodes if compute.is_elastic else None)
        fitted, least = self.scheduler.fitted(request), request.min_nodes or topology.nodes
        if (needed := self.scheduler.fitted(replace(request, nodes=least)).nodes or 1) > least:
            raise BadInput(
                f"{fitted.queue or 'The default queue'} takes jobs of {needed} nodes or more, "
                f"and this has {least}.",
                "Ask for that many, or name a `small_queue` in the profile that takes it.",
                code="cluster.below_queue_minimum",
            )
        self.check(fitted)
        share = self.profile.share_of_node(fitted.gpus_per_node or 0, fitted.cpus_per_node)
        if share < 1 and self.scheduler.system.takes_all_memory(self.storage.site, fitted):
            return [ALL_MEMORY]
        return []

    def check(self, request: Request) -> None:
        """Refuse a request that could never run, and a storage that takes no files."""
        self.scheduler.system.check(self.storage.site, request)
        try:
            self.storage.site.call("make_folder", self.storage.path("runs"))
            if not self.profile.share_storage:
                self.storage.site.call("make_private", self.storage.root, STORAGE_FOLDERS)
        except OSError as error:
            cause = (
                f"Cannot write in the profile's storage, {self.profile.storage}: {error.strerror}."
            )
            raise BadInput(
                cause,
                "Choose a folder of yours that the nodes share.",
                code="target.storage_not_writable",
            ) from error

    def dask_plan(self, count: int | None, on_login_node: bool) -> Plan:
        profile, system = self.profile, self.scheduler.system
        if profile.ssh and not on_login_node:
            raise BadInput(
                f"The workers on {profile.ssh[-1]} would not see this machine's files.",
                "Run Trainway on its login node, or train on data there, given as target:///PATH.",
                code="dask.no_shared_files",
            )
        cores = profile.cpus_per_node or DASK_CORES
        request = batch_script.request_for(
            profile,
            {},
            "trainway-dask",
            nodes=1,
            tasks_per_node=1,
            cpus_per_task=cores,
            seconds=DASK_SECONDS,
        )
        request = replace(request, queue=profile.small_queue or request.queue)
        script = [
            *batch_script.header(system, replace(request, log="/dev/null")),
            *batch_script.shell_lines(profile),
        ]
        job: WorkerJob = {
            "script": script,
            "cores": cores,
            "jobs": count or DASK_JOBS,
            "python": profile.python,
            "interface": profile.interface,
        }
        return Plan(profile.kind, count, job=job)

    def doctor_checks(self) -> Checks:
        return cluster_checks(self.check, self.environments)

    def doctor_evidence(self) -> dict[str, str]:
        return cluster_evidence(self.storage)
