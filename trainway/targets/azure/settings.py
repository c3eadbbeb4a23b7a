"""A profile's keys for Azure ML, and what is known of its machine sizes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from trainway.spec import yaml_text
from trainway.spec.fields import Duration, Text
from trainway.spec.issues import ValidationIssue
from trainway.spec.load import absolute
from trainway.targets.profile import SiteProfile

ENDPOINTS = (
    "resource_manager",
    "azure_portal",
    "active_directory",
    "aml_resource_id",
    "registry_discovery_endpoint",
    "storage_endpoint",
)
RETIRED = re.compile(r"standard_(nc\d+r?s?(_v[23]|_promo)?|nv\d+(_promo)?|nd\d+r?s)", re.I)
GPUS = {
    r"nc(4|8|16)as_t4_v3|nc24ads_a100_v4|nc40ads_h100_v5": 1,
    r"nc48ads_a100_v4|nc80adis_h100_v5": 2,
    r"nc64as_t4_v3|nc96ads_a100_v4": 4,
    r"nd40rs_v2|nd96\w+": 8,
    r"[^n].*": 0,
}


class AzureProfile(SiteProfile):
    subscription: Text | None = None
    """The Azure subscription's id."""
    resource_group: Text | None = None
    """The workspace's resource group."""
    workspace: Text | None = None
    """The Azure ML workspace."""
    config: Text | None = None
    """The workspace's `config.json`, in place of `subscription`, `resource_group` and `workspace`."""
    credential: Literal["cli", "managed-identity", "default"] = "cli"
    """How to sign in. `cli` is a service principal in `AZURE_*` variables, or else `az login`;
    `default` is `DefaultAzureCredential`."""
    cloud: Literal["AzureCloud", "AzureUSGovernment", "AzureChinaCloud"] = "AzureCloud"
    """The Microsoft cloud that has the workspace."""
    endpoints: dict[str, Text] = Field(default_factory=dict)
    """The endpoints of a cloud that `cloud` does not list, as the SDK's `cloud_metadata`."""
    datastore: Annotated[str, Field(pattern=r"^\w+$")] = "workspaceblobstore"
    """The blob datastore in which `storage` is a folder, by default `trainway`."""
    cluster: Text = "trainway"
    """The AmlCompute cluster, which is created if it is missing."""
    size: Text = "Standard_NC4as_T4_v3"
    """The size of the cluster's machines."""
    min_nodes: Annotated[int, Field(ge=0)] = 0
    """The nodes that the cluster always keeps. They are billed also when idle."""
    max_nodes: Annotated[int, Field(ge=1)] = 2
    """The most nodes that the cluster grows to."""
    idle_time: Duration = "00:05:00"
    """How long an idle node stays. Evaluation then need not wait for a new one."""
    tier: Literal["dedicated", "low_priority"] = "dedicated"
    """The tier of the cluster's machines. Low priority is cheaper, and may be preempted."""
    identity: Text | None = None
    """The cluster's managed identity: `system`, or a user-assigned one's resource id."""
    subnet: Text | None = None
    """The resource id of the cluster's subnet."""
    base_image: Text = "mcr.microsoft.com/azureml/openmpi5.0-cuda12.4-ubuntu22.04"
    """The image that environments are built on."""
    distribution: Literal["pytorch", "mpi", "tensorflow"] | None = None
    """How Azure starts the nodes. Default: by the launcher."""
    shm_size: Annotated[str, Field(pattern=r"^\d+[bkmg]$")] | None = None
    """The shared memory of each node. Default: a gigabyte for each CPU, and at least 8g."""

    private_keys = ("storage", "subscription", "resource_group", "workspace", "identity", "subnet")

    def resolved(self, folder: Path) -> AzureProfile:
        named = yaml_text.read_file(absolute(self.config, folder)) if self.config else {}
        found = {
            "subscription": self.subscription or named.get("subscription_id"),
            "resource_group": self.resource_group or named.get("resource_group"),
            "workspace": self.workspace or named.get("workspace_name"),
            "storage": (self.storage or "trainway").strip("/"),
        }
        return self.model_copy(update=found)

    def issues(self) -> Iterator[ValidationIssue]:
        for key in ("subscription", "resource_group", "workspace"):
            if not re.fullmatch(r"[\w.()-]+", getattr(self, key) or ""):
                yield ValidationIssue(
                    key, getattr(self, key), "give its name, or `config` with a config.json."
                )
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{1,22}[A-Za-z0-9]", self.cluster) or re.search(
            r"-\d+$", self.cluster
        ):
            problem = "use 3 to 24 letters, digits and hyphens, with a letter first, and no ending like -2."
            yield ValidationIssue("cluster", self.cluster, problem)
        if RETIRED.fullmatch(self.size):
            advice = (
                "Use Standard_NC4as_T4_v3, Standard_NC24ads_A100_v4 or Standard_NC40ads_H100_v5."
            )
            yield ValidationIssue("size", self.size, f"Azure has retired this size. {advice}")
        if self.min_nodes > self.max_nodes:
            yield ValidationIssue(
                "min_nodes", self.min_nodes, f"this is above max_nodes, {self.max_nodes}."
            )
        for key, also in (("identity", "system"), ("subnet", None)):
            if (value := getattr(self, key)) not in (None, also) and not value.startswith(
                "/subscriptions/"
            ):
                yield ValidationIssue(
                    key, value, "give a resource id, which starts with /subscriptions/."
                )
        if self.endpoints and set(self.endpoints) != set(ENDPOINTS):
            yield ValidationIssue(
                "endpoints", ", ".join(self.endpoints), f"give {', '.join(ENDPOINTS)}."
            )
        if not re.fullmatch(r"[\w-]+(/[\w-]+)*", self.storage or "", re.ASCII):
            yield ValidationIssue(
                "storage", self.storage, "use letters, digits, hyphens and slashes."
            )
        if self.python:
            yield ValidationIssue("python", self.python, "this has no effect on a azureml target.")


def cores_of(size: str) -> int | None:
    """Read the number of CPUs from a size's name.

    `E8-4s` has four of eight, and the old D series needs a table.
    """
    match = re.match(r"standard_[a-z]+(\d+)(?:-(\d+))?", size, re.I)
    old = re.fullmatch(r"standard_ds?(\d+)(_v2)?", size, re.I)
    if old:
        return {1: 1, 2: 2, 3: 4, 4: 8, 5: 16, 11: 2, 12: 4, 13: 8, 14: 16, 15: 20}.get(int(old[1]))
    return int(match[2] or match[1]) if match else None


def gpus_of(size: str) -> int | None:
    """Look up a size's number of GPUs. Return None for an unknown size."""
    name = size.lower().removeprefix("standard_")
    return next((count for pattern, count in GPUS.items() if re.fullmatch(pattern, name)), None)
