"""Checking a request against the workspace's cluster and quota, and creating that cluster."""

from __future__ import annotations

from typing import Any

from trainway.core.errors import BadInput, suggest
from trainway.runtime.job import Topology
from trainway.spec.fields import megabytes_in
from trainway.targets.azure import documents
from trainway.targets.azure.settings import AzureProfile
from trainway.targets.azure.workspace import (
    QUOTA_ADVICE,
    connect,
    entity,
    explain_errors,
    if_it_exists,
)

UNCHECKED = (
    "The size and the quota were not checked, since that needs the role Reader on the subscription."
)


def check(
    profile: AzureProfile, topology: Topology, memory: str | None = None
) -> tuple[bool, list[str]]:
    """Check the cluster, the size and the quota. `memory` is what the job needs on each node.

    Return whether the cluster exists already, and any warnings.
    """
    client, _ = connect(profile)
    from azure.core.exceptions import HttpResponseError  # noqa: PLC0415 (Azure's SDK is optional)

    with explain_errors(f"Opening the workspace {profile.workspace}"):
        location = client.workspaces.get(profile.workspace).location
        cluster = if_it_exists(lambda: client.compute.get(profile.cluster))
        if cluster:
            _check_cluster(profile, cluster)
        try:
            sizes = {one.name.lower(): one for one in client.compute.list_sizes(location=location)}
            usages = list(client.compute.list_usage(location=location))
        except HttpResponseError as error:
            if error.status_code != 403:
                raise
            return bool(cluster), [UNCHECKED]
    if not (size := sizes.get(profile.size.lower())):
        advice = suggest(profile.size, [size.name for size in sizes.values()])
        raise BadInput(
            f"Azure ML has no size {profile.size} in {location}.", advice, code="azure.no_such_size"
        )
    if topology.device != "cpu" and topology.processes_per_node > (size.gpus or 0):
        cause = f"The job needs {topology.processes_per_node} GPUs a node, but {size.name} has {size.gpus}."
        raise BadInput(
            cause,
            "Correct gpus_per_node in the profile, or choose another size.",
            code="target.too_few_devices",
        )
    if memory and size.memory_gb and megabytes_in(memory) > size.memory_gb * 1024:
        raise BadInput(
            f"compute.memory is {memory}, but {size.name} has {size.memory_gb:g}G.",
            "Lower it, or choose a larger `size` and another `cluster` in the profile.",
            code="target.too_little_memory",
        )
    _check_quota(profile, size, usages, max(topology.nodes, profile.min_nodes), location)
    return bool(cluster), []


def node_errors(profile: AzureProfile) -> str:
    """Fetch the cluster's reasons for not getting its nodes. The SDK's object leaves these out."""
    with explain_errors(f"Asking after the cluster {profile.cluster}"):
        place = profile.resource_group, profile.workspace, profile.cluster
        cluster = connect(profile)[0].compute._operation.get(*place).properties
    reports = [
        *(cluster.provisioning_errors or ()),
        *(getattr(cluster.properties, "errors", None) or ()),
    ]
    errors = [report.error for report in reports if report.error]
    errors += [detail for error in errors for detail in error.details or ()]
    return " ".join(dict.fromkeys(f"{error.code}: {error.message}" for error in errors))[:1000]


def _check_quota(
    profile: AzureProfile, size: Any, usages: list[Any], nodes: int, location: str
) -> None:
    """Raise `BadInput` if the nodes need more cores than the quota allows.

    Cores that are in use now only delay a job, so the limit alone counts.
    """
    cores, low = nodes * size.v_cp_us, profile.tier == "low_priority"
    wanted = (
        {"totallowprioritycores"}
        if low
        else {"totaldedicatedcores", str(size.family).lower().replace(" ", "")}
    )
    for usage in usages:
        name = usage.name["value"] if isinstance(usage.name, dict) else usage.name.value
        is_other_tier = "lowpriority" in str(usage.type).lower() and not low
        if (
            name.lower().replace(" ", "") in wanted
            and not is_other_tier
            and 0 <= usage.limit < cores
        ):
            raise BadInput(
                f"{nodes} nodes of {size.name} need {cores} cores, "
                f"but the quota {name} in {location} is {usage.limit}.",
                QUOTA_ADVICE,
                code="azure.quota_exceeded",
            )


def _check_cluster(profile: AzureProfile, cluster: Any) -> None:
    """Raise `BadInput` if an existing cluster is unusable, or differs from the profile."""
    if cluster.type != "amlcompute" or cluster.provisioning_state == "Failed":
        state = f"{cluster.type}, {cluster.provisioning_state}"
        raise BadInput(
            f"{profile.cluster} is no usable cluster ({state}).",
            "Delete it, or choose another name.",
            code="azure.unusable_cluster",
        )
    assigned = getattr(cluster.identity, "user_assigned_identities", None) or []
    identities = [one.resource_id for one in assigned]
    if "system" in str(getattr(cluster.identity, "type", "")):
        identities.append("system")
    wanted = documents.compute(profile)
    pairs = {
        "size": (profile.size, cluster.size),
        "tier": (profile.tier, cluster.tier),
        "min_nodes": (profile.min_nodes, cluster.min_instances),
        "max_nodes": (profile.max_nodes, cluster.max_instances),
        "idle_time": (
            wanted["idle_time_before_scale_down"],
            int(cluster.idle_time_before_scale_down or 0),
        ),
        "subnet": (
            profile.subnet,
            getattr(cluster.network_settings, "subnet", None),
        ),
    }
    if str(profile.identity).lower() not in [str(one).lower() for one in identities or [None]]:
        pairs["identity"] = profile.identity, ", ".join(identities) or None
    other = [
        f"{key} is {has}, not {asked}"
        for key, (asked, has) in pairs.items()
        if str(asked).lower() != str(has).lower()
    ]
    if other:
        raise BadInput(
            f"The cluster {profile.cluster} differs from the profile: its {'; its '.join(other)}.",
            "Trainway never changes a cluster. Match the profile to it, or name another `cluster`.",
            code="azure.cluster_mismatch",
        )


def create(profile: AzureProfile) -> None:
    """Create the profile's cluster, and wait until it exists."""

    with explain_errors(f"Creating the cluster {profile.cluster}"):
        cluster = entity("compute", documents.to_yaml(documents.compute(profile)))
        connect(profile)[0].compute.begin_create_or_update(cluster).result()
