"""From a spec's `compute` to what its launcher needs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TypedDict

from trainway.core.extras import install_command
from trainway.runtime.job import JobOptions
from trainway.runtime.launch.launchers import ACCELERATE_CONFIG
from trainway.spec import yaml_text
from trainway.spec.issues import ValidationIssue
from trainway.spec.model import Compute, Spec
from trainway.targets.profile import requested_by

SHARDING = ("FSDP", "DEEPSPEED", "MEGATRON_LM")
# Always given, so that no file in the user's cache changes a run unseen.
PLAIN_ACCELERATE = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "NO"}


class LauncherFields(TypedDict):
    """The fields of a `Job` that follow from its launcher's settings."""

    launcher: str
    launcher_args: list[str]
    options: JobOptions
    files: dict[str, str]


def for_job(compute: Compute) -> LauncherFields:
    """Build the fields of a `Job` that its launcher needs."""
    options: JobOptions = {
        "rendezvous": compute.rendezvous,
        "rendezvous_endpoint": compute.rendezvous_endpoint,
        **requested_by(compute),
    }
    files = {}
    if compute.launcher == "accelerate":
        given = (
            yaml_text.read_file(Path(compute.accelerate_config))
            if compute.accelerate_config
            else {}
        )
        config = PLAIN_ACCELERATE | yaml_text.convert_scalars(given)
        if isinstance(deepspeed := config.get("deepspeed_config"), dict):
            deepspeed["deepspeed_multinode_launcher"] = "standard"  # the others start nodes anew
        options["accelerate_shards"] = config["distributed_type"] in SHARDING
        files[ACCELERATE_CONFIG] = json.dumps(config, indent=1)
    arguments = list(compute.launcher_args)
    return {
        "launcher": compute.launcher,
        "launcher_args": arguments,
        "options": options,
        "files": files,
    }


def packages(compute: Compute) -> dict[str, str]:
    """Return the packages that these settings need, each with the module that it provides."""
    needed = {}
    if compute.launcher == "accelerate":
        needed["accelerate"] = "accelerate"
    if compute.rendezvous == "etcd":
        needed["python-etcd"] = "etcd"
    if compute.backend == "mpi":
        needed["mpi4py"] = "mpi4py"
    return needed


def missing_packages(compute: Compute) -> Iterator[ValidationIssue]:
    """Yield an issue for each package that these settings need and this interpreter lacks."""
    for package, module in packages(compute).items():
        if not find_spec(module):
            advice = install_command(module.removesuffix("4py"))
            yield ValidationIssue("compute", package, f"these settings need this package. {advice}")


def issues(spec: Spec) -> Iterator[ValidationIssue]:
    """Yield an issue for each setting that does not suit the spec's launcher."""
    compute = spec.compute
    for key, launcher in (("rendezvous_endpoint", "torchrun"), ("accelerate_config", "accelerate")):
        if (value := getattr(compute, key)) and compute.launcher != launcher:
            yield ValidationIssue(
                f"compute.{key}", value, f"this needs compute.launcher={launcher}."
            )
    if compute.rendezvous == "etcd" and not compute.rendezvous_endpoint:
        yield ValidationIssue(
            "compute.rendezvous_endpoint", None, "etcd needs its address, as HOST:PORT."
        )
    if compute.backend == "mpi" and compute.launcher not in ("mpiexec", "srun"):
        yield ValidationIssue(
            "compute.backend", "mpi", "this needs compute.launcher=mpiexec or srun."
        )
