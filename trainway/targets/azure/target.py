"""Azure ML as a target."""

import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.environments.definition import Definition
from trainway.runtime.job import Job, Topology
from trainway.spec.issues import ValidationIssue
from trainway.spec.model import Compute, Spec
from trainway.targets.azure import compute as clusters
from trainway.targets.azure import documents
from trainway.targets.azure.agent import ROOT
from trainway.targets.azure.environments import AzureEnvironments
from trainway.targets.azure.scheduler import AzureScheduler
from trainway.targets.azure.settings import AzureProfile, cores_of, gpus_of
from trainway.targets.azure.storage import AzureStorage
from trainway.targets.azure.workspace import explain_errors
from trainway.targets.base import Target, refuse_srun
from trainway.targets.checks import Checks, Finding, in_turn
from trainway.targets.topology import Node


class AzureTarget(Target):
    """An Azure ML workspace with one AmlCompute cluster."""

    settings = AzureProfile
    has_shared_storage = False
    overrides_mlflow = True
    profile: AzureProfile
    storage: AzureStorage
    environments: AzureEnvironments

    def __init__(self, profile: AzureProfile, home: Home, offline: bool = False) -> None:
        super().__init__(profile, home, offline)
        self.storage = self.data_assets = self.registry = AzureStorage(profile, home, offline)
        self.scheduler = AzureScheduler(self.storage)
        self.environments = AzureEnvironments(profile, home)

    def describe_node(self, compute: Compute, python: str) -> Node:
        profile = self.profile
        cores, gpus = (
            profile.cpus_per_node or cores_of(profile.size),
            profile.gpus_per_node or gpus_of(profile.size),
        )
        if cores is None or gpus is None:
            raise BadInput(
                f"Trainway does not know the size {profile.size}.",
                "Set cpus_per_node and gpus_per_node in the profile.",
                code="azure.unknown_size",
            )
        if compute.nodes > profile.max_nodes:
            raise BadInput(
                f"compute.nodes is {compute.nodes}, but the profile's max_nodes is {profile.max_nodes}.",
                code="target.too_few_nodes",
            )
        return Node(cores, cores * 2**31, "cuda" if gpus else "cpu", gpus)

    def validate(self, spec: Spec) -> Iterator[ValidationIssue]:
        yield from refuse_srun(spec)  # and with the launcher `none`, Azure starts the ranks

    def provision(
        self, compute: Compute, topology: Topology, only_check: bool = False
    ) -> list[str]:
        exists, warnings = clusters.check(self.profile, topology, compute.memory)
        if not exists and not only_check:
            clusters.create(self.profile)
        return warnings

    def export(self, job: Job, definition: Definition, into: Path) -> list[str]:
        super().export(job, definition, into)
        library = self.home / job.library.removeprefix(f"{ROOT}/")
        shutil.copytree(
            library, into / "code", dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
        )
        files = []
        for name in documents.inputs_of(job):
            kind = documents.asset_of(name)[0].partition("-")[2]
            file = into / f"data-{kind}-{name[-6:]}.yml"
            files.append(("data", file))
            file.write_text(documents.to_yaml(documents.data(name, str(self.home / name))))
        if job.image != definition.image:
            self.environments.write(definition, into)
            files.append(("environment", into / "environment.yml"))
        files += [("compute", into / "compute.yml"), ("job", into / "job.yml")]
        profile = self.profile
        place = f"--subscription {profile.subscription} --resource-group {shlex.quote(str(profile.resource_group))}"
        place += f" --workspace-name {profile.workspace}"
        return [
            f"az ml {kind} create --file {shlex.quote(str(file))} {place}" for kind, file in files
        ]

    def doctor_checks(self) -> Checks:
        profile, files = self.profile, self.storage

        def login() -> Finding:
            with explain_errors("Signing in"):
                next(iter(files.client.workspaces.list()), None)
            return Finding(f"signed in to the subscription {profile.subscription}")

        def workspace() -> Finding:
            with explain_errors(f"Opening the workspace {profile.workspace}"):
                found = files.client.workspaces.get(profile.workspace)
            return Finding(f"{found.name}, in {found.location}")

        def storage() -> Finding:
            files.blobs.write(f"{profile.storage}/doctor", b"")
            return Finding(f"{profile.datastore} takes files")

        def quota() -> Finding:
            exists, warnings = clusters.check(profile, Topology(profile.max_nodes))
            cluster = f"{profile.cluster} {'matches the profile' if exists else 'will be created'}"
            if warnings:
                return Finding(cluster, "absent", warnings[0])
            return Finding(
                f"enough for {profile.max_nodes} {profile.tier} nodes of {profile.size}; {cluster}"
            )

        return in_turn(login, workspace, storage, quota)

    def doctor_evidence(self) -> dict[str, str]:
        return {"The cluster's errors": clusters.node_errors(self.profile) or "none"}
