"""Building the YAML documents that Azure ML's command line takes. Nothing here reaches Azure.

The same documents are submitted through the SDK and written out for `az ml`.
"""

from __future__ import annotations

import base64
import json
import re
import zlib
from dataclasses import replace
from typing import Any

import yaml

from trainway.core.files import digest_of, file_digest
from trainway.environments import cuda, resolver
from trainway.environments.definition import Definition
from trainway.runtime.job import Job
from trainway.runtime.launch import launchers
from trainway.spec import yaml_text
from trainway.spec.fields import seconds_in
from trainway.targets.azure.agent import JOB_VARIABLE, ROOT
from trainway.targets.azure.settings import AzureProfile, cores_of, gpus_of
from trainway.targets.shell import job_variables

SCHEMAS = "https://azuremlschemas.azureedge.net/latest"
# For the studio's charts. azureml-mlflow does not work with a newer MLflow.
TRACKING = ("azureml-mlflow", "mlflow-skinny<=3.15.0")
MAX_VERSION = 30  # characters, beyond which Azure refuses a data asset
INPUT = re.compile(rf"{ROOT}/((?:cache|code)/[\w-]+(?:/data/model)?|runs/[\w.-]+/[\w-]+)")

Document = dict[str, Any]  # free-form YAML, in one of the schemas of `az ml`


def to_yaml(document: Document) -> str:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=200)


def asset_of(name: str) -> tuple[str, str]:
    """Return the name and version of the data asset for a folder of the home, whose name ends in its digest."""
    parent, folder, *inside = name.split("/")
    kind, _, digest = folder.rpartition("-")
    return f"trainway-{'package' if inside else kind or parent}", digest[:MAX_VERSION]


def uri_of(profile: AzureProfile, name: str) -> str:
    """Return the datastore URI of a folder in the storage."""
    return f"azureml://datastores/{profile.datastore}/paths/{profile.storage}/{name}/"


def data(name: str, path: str) -> Document:
    """Build the document of a data asset."""
    asset, version = asset_of(name)
    about = {"name": asset, "version": version, "type": "uri_folder", "path": path}
    return {"$schema": f"{SCHEMAS}/data.schema.json", **about}


def compute(profile: AzureProfile) -> Document:
    """Build the document of the profile's cluster."""
    document: Document = {
        "$schema": f"{SCHEMAS}/amlCompute.schema.json",
        "name": profile.cluster,
        "type": "amlcompute",
        "size": profile.size,
        "tier": profile.tier,
        "min_instances": profile.min_nodes,
        "max_instances": profile.max_nodes,
        "idle_time_before_scale_down": seconds_in(profile.idle_time),
        "ssh_public_access_enabled": False,
    }
    if profile.identity == "system":
        document["identity"] = {"type": "system_assigned"}
    elif profile.identity:
        identities = [{"resource_id": profile.identity}]
        document["identity"] = {"type": "user_assigned", "user_assigned_identities": identities}
    if profile.subnet:
        document["network_settings"] = {"subnet": profile.subnet}
    return document


def environment(
    profile: AzureProfile, definition: Definition, wanted: list[str]
) -> tuple[Document, dict[str, str]]:
    """Build an environment's document, and the files that its build context needs besides the definition's.

    `wanted` are the default environment's packages, which has this interpreter's Python.
    """
    needs, added = [*definition.also, *TRACKING], {}
    if limit := limit_on_torch(profile, definition):
        needs.append(limit)
    if definition.image:
        form: Document = {"image": definition.image}
    elif definition.dockerfile:
        form = {"build": {"path": "context", "dockerfile_path": definition.dockerfile.name}}
    elif definition.requirements:
        install = ["pip", "install", "--no-cache-dir", "-r", definition.requirements.name, *needs]
        lines = [f"FROM {profile.base_image}", "COPY . /requirements", "WORKDIR /requirements"]
        added["Dockerfile"] = "\n".join([*lines, f"RUN {json.dumps(install)}\n"])
        form = {"build": {"path": "context", "dockerfile_path": "Dockerfile"}}
    elif definition.conda:
        conda = _with_pip(yaml_text.read_file(definition.conda), needs)
        form = {"image": profile.base_image, "conda_file": conda}
    else:
        conda = {"channels": ["conda-forge"], "dependencies": [f"python={resolver.PYTHON}"]}
        form = {"image": profile.base_image, "conda_file": _with_pip(conda, wanted)}
    context = (
        {name: file_digest(path) for name, path in definition.files.items()}
        if "build" in form
        else {}
    )
    named = {"name": "trainway", "version": digest_of([form, context, added])[:MAX_VERSION]}
    return {"$schema": f"{SCHEMAS}/environment.schema.json", **named, **form}, added


def limit_on_torch(profile: AzureProfile, definition: Definition) -> str | None:
    has_gpus = profile.gpus_per_node or gpus_of(profile.size)
    return cuda.limit_on_torch(definition, profile.cuda) if has_gpus else None


def _with_pip(conda: Document, packages: list[str]) -> Document:
    listed = conda.get("dependencies") or []
    from_pip = [
        line for entry in listed if isinstance(entry, dict) for line in entry.get("pip") or []
    ]
    others = [entry for entry in listed if isinstance(entry, str) and entry != "pip"]
    return conda | {"dependencies": [*others, "pip", {"pip": [*from_pip, *packages]}]}


def distribution(profile: AzureProfile, job: Job) -> Document:
    """Build the `distribution` section, by which Azure starts one agent for each task."""
    tasks = launchers.tasks_per_node(job.launcher, job.topology)
    usual = "mpi" if job.launcher == "mpiexec" else "pytorch"
    if job.options.get("tf_config"):
        usual = "tensorflow"
    kind = profile.distribution or usual
    if kind == "tensorflow":
        return {"type": kind, "worker_count": job.topology.nodes * tasks}
    return {"type": kind, "process_count_per_instance": tasks}


def inputs_of(job: Job) -> list[str]:
    """List the folders that the job names, besides its own and Trainway's code."""
    excluded = {path.removeprefix(f"{ROOT}/") for path in (job.folder, job.library)}
    return sorted(set(INPUT.findall(job.to_json())) - excluded)


def command_job(profile: AzureProfile, job: Job, name: str | None, code: str) -> Document:
    """Build the document of a command job.

    Users' text travels in one encoded variable, where neither Azure nor a shell expands it.
    """
    inputs = {
        f"input_{number}": {
            "type": "uri_folder",
            "path": uri_of(profile, source)
            if source.startswith("runs/")
            else "azureml:{}:{}".format(*asset_of(source)),
            "mode": "download",
        }
        for number, source in enumerate(inputs_of(job))
    }
    places = [
        f"{source}=${{{{inputs.{key}}}}}"
        for key, source in zip(inputs, inputs_of(job), strict=True)
    ]
    folder = job.folder.removeprefix(f"{ROOT}/")
    packed = base64.b64encode(
        zlib.compress(replace(job, env=job_variables(job)).to_json().encode())
    ).decode()
    document = {
        "$schema": f"{SCHEMAS}/commandJob.schema.json",
        "name": name,
        "display_name": f"{job.run_id} {job.name}",
        "experiment_name": "trainway",
        "code": code,
        "command": " ".join([f"python -m {job.programs.azure_agent}", "${{outputs.job}}", *places]),
        "environment": job.image,
        "compute": f"azureml:{profile.cluster}",
        "resources": {
            "instance_count": job.topology.nodes,
            "shm_size": profile.shm_size or f"{max(8, cores_of(profile.size) or 0)}g",
        },
        "distribution": distribution(profile, job) if job.topology.ranks > 1 else None,
        "identity": {"type": "managed"} if profile.identity else None,
        "inputs": inputs,
        # Its path does not hold the job's name, so that the next job finds the checkpoints.
        "outputs": {
            "job": {"type": "uri_folder", "path": uri_of(profile, folder), "mode": "rw_mount"}
        },
        "environment_variables": {
            JOB_VARIABLE: packed,
            "DATASET_MOUNT_ATTRIBUTE_CACHE_TTL": "1000",
        },
        "tags": {"trainway_run_id": job.run_id},
    }
    return {key: value for key, value in document.items() if value}
