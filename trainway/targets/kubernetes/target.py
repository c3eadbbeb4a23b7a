"""A namespace of a Kubernetes cluster as a target."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.core.progress import silent
from trainway.environments.definition import define
from trainway.runtime.job import Job, JobOptions, Topology
from trainway.spec import model
from trainway.spec.issues import ValidationIssue
from trainway.spec.model import Compute, Spec
from trainway.targets.base import Target, refuse_srun
from trainway.targets.checks import Checks, Finding, in_turn
from trainway.targets.kubernetes import checks, manifests, pending_reasons
from trainway.targets.kubernetes.cluster import Refused, cluster_for
from trainway.targets.kubernetes.environments import KubernetesEnvironments
from trainway.targets.kubernetes.helper import helper_for
from trainway.targets.kubernetes.scheduler import KubernetesScheduler
from trainway.targets.kubernetes.settings import KubernetesProfile, check_object_name
from trainway.targets.profile import requested_by
from trainway.targets.remote import trial_job
from trainway.targets.remote.site import Site
from trainway.targets.remote.storage import RemoteStorage
from trainway.targets.topology import Node

REMEDY = "Check that no NetworkPolicy or service mesh keeps the namespace's pods from each other."
EVENTS_REPORTED = 30


class KubernetesTarget(Target):
    """One namespace, with a volume claim that its pods share."""

    settings = KubernetesProfile
    profile: KubernetesProfile
    scheduler: KubernetesScheduler
    storage: RemoteStorage
    environments: KubernetesEnvironments

    def __init__(self, profile: KubernetesProfile, home: Home, offline: bool = False) -> None:
        super().__init__(profile, home, offline)
        self.cluster = cluster_for(profile.context, profile.namespace)
        self.helper = helper_for(self.cluster, profile)
        self.storage = RemoteStorage(Site(self.helper), profile.root, home, offline)
        self.scheduler = KubernetesScheduler(profile, self.cluster, self.storage)
        self.environments = KubernetesEnvironments(self.scheduler, self.helper)

    def in_use(self) -> AbstractContextManager[object]:
        return self.helper.in_use()

    def describe_node(self, compute: Compute, python: str) -> Node:
        if compute.device not in ("auto", "cpu") and not self.profile.gpus_per_node:
            raise BadInput(
                f"compute.device is {compute.device}, but the profile has no GPUs.",
                "Set its gpus_per_node.",
                code="target.device_unavailable",
            )
        return self.profile.node_for(compute)

    def validate(self, spec: Spec) -> Iterator[ValidationIssue]:
        compute = spec.compute
        yield from refuse_srun(spec)
        if compute.queue:
            try:
                check_object_name(compute.queue)
            except ValueError as error:
                yield ValidationIssue("compute.queue", compute.queue, f"{error}.")
        if compute.launcher == "mpiexec" and compute.nodes > 1:
            problem = "mpiexec cannot reach other pods. Use torchrun, or one node."
            yield ValidationIssue("compute.launcher", "mpiexec", problem)
        if compute.launcher == "none" and compute.processes_per_node != 1:
            problem = "here this needs compute.processes_per_node=1."
            yield ValidationIssue("compute.launcher", "none", problem)

    def provision(
        self, compute: Compute, topology: Topology, only_check: bool = False
    ) -> list[str]:
        def check() -> list[str]:
            if only_check:
                checks.check_rights(self.cluster)
                self._try_manifest(topology, requested_by(compute))
                checks.check_queue(self.cluster, compute.queue or self.profile.queue)
                checks.check_memory(self.cluster, compute.memory)
            return checks.check_claim(self.cluster, self.profile.claim)

        return self.cluster.with_retries(check)

    def _try_manifest(self, topology: Topology, options: JobOptions) -> None:
        """Have the cluster check the profile's fragment and labels, and create nothing."""
        job = Job("check", "check", self.storage.path("check/check"), "python3", "/", [], topology)
        job = replace(job, options=options)
        try:
            manifest = manifests.indexed_job(self.profile, self.scheduler.adapt(job))
            self.cluster.create(manifest, dryRun="All")
        except Refused as error:
            if "exceeded quota" not in error.message:
                raise
            if pending_reasons.is_over_quota(error.message, 1):
                raise BadInput(
                    error.cause, pending_reasons.RAISE_THE_QUOTA, code="kubernetes.quota_exceeded"
                ) from error

    def doctor_checks(self) -> Checks:
        profile, cluster = self.profile, self.cluster
        compute = Compute(nodes=2, processes_per_node=1, threads=1)
        topology = Topology(2, 1, 1, profile.node_for(compute).device)
        definition = define(model.Environment(), ["torch", "numpy"], self.home)

        def rights() -> Finding:
            checks.check_rights(cluster)
            self._try_manifest(topology, {})
            checks.check_queue(cluster, profile.queue)
            return Finding(f"enough in the namespace {cluster.namespace}")

        def claim() -> Finding:
            warnings = checks.check_claim(cluster, profile.claim)
            return Finding(
                warnings[0] if warnings else f"{profile.claim} is bound, and ReadWriteMany"
            )

        def image() -> Finding:
            built = self.environments.build(definition, compute, silent)
            torch = next(pin for pin in built.packages if pin.startswith("torch=="))
            return Finding(f"{built.image} has {torch}, and writes to the claim")

        def pod_to_pod() -> Finding:
            python, _ = self.environments.locate(definition)
            with self.in_use():
                job = trial_job.all_reduce_job(self.storage, python, topology, compute)
                job = replace(job, env=profile.env)
                return trial_job.run_all_reduce(self.scheduler, self.storage, job, REMEDY)

        return in_turn(rights, claim, image, pod_to_pod)

    def doctor_evidence(self) -> dict[str, str]:
        events = []
        with suppress(Refused):
            events = self.cluster.items("events", fieldSelector="type=Warning")
        ours = (one for one in events if one["involvedObject"].get("name", "").startswith("tw-"))
        lines = [
            f"{one['involvedObject']['name']} {one['reason']}: {one['message']}" for one in ours
        ]
        return {"Warnings about Trainway's objects": "\n".join(lines[-EVENTS_REPORTED:]) or "none"}
