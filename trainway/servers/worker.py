"""A home's work pool, its deployments, and the worker that carries them out."""

# ruff: noqa: PLC0415 (Prefect is slow to import, and reads its settings when it is)

from __future__ import annotations

import socket
import sys

import yaml

from trainway.core.errors import BadInput, TrainwayError
from trainway.core.files import write_atomically
from trainway.core.home import Home
from trainway.execution.subprocesses import last_lines, run_logged
from trainway.servers import deployments, worker_main
from trainway.servers.service import Service
from trainway.spec.load import PRESETS

PREFECT = [sys.executable, "-m", "prefect"]
CLAIM = "Runs in Trainway's home "


def claim_pool(home: Home, api: str, is_shared: bool) -> set[str]:
    """Create or claim the home's work pool, and return the deployments that have schedules.

    Applying those again would reset them.
    """
    name, claim = deployments.pool_name(), f"{CLAIM}{socket.gethostname()}:{home.root}"
    with deployments.open_client(home, api) as client:
        from prefect.client.schemas.actions import WorkPoolCreate, WorkPoolUpdate
        from prefect.exceptions import ObjectNotFound
        from prefect.workers.process import ProcessWorker

        try:
            description = client.read_work_pool(name).description or ""
        except ObjectNotFound:
            template = ProcessWorker.get_default_base_job_template()
            client.create_work_pool(
                WorkPoolCreate(
                    name=name, type="process", description=claim, base_job_template=template
                )
            )
            description = claim
        if is_shared and description.startswith(CLAIM) and description != claim:
            raise BadInput(
                f"The work pool {name} belongs to the home {description.removeprefix(CLAIM)}.",
                f"Set {deployments.POOL_VARIABLE} to a name of your own. If that home has moved "
                f"here, run `prefect work-pool update {name} --description free`.",
                code="server.pool_taken",
            )
        if description != claim:
            client.update_work_pool(name, WorkPoolUpdate(description=claim))
        return {short for short, one in deployments.pool_deployments(client) if one.schedules}


def apply_deployments(home: Home, env: dict[str, str], but: set[str], with_examples: bool) -> None:
    """Apply the deployments of `prefect.yaml` to the home's pool, except those named in `but`.

    Those with a schedule are examples, which a user may remove for good.
    """
    # In a wheel the file lies among the presets, and in a checkout at the top.
    files = (folder / "prefect.yaml" for folder in (PRESETS, PRESETS.parent))
    project = yaml.safe_load(next(file for file in files if file.exists()).read_text())
    pool = {"name": deployments.pool_name()}
    project["deployments"] = [
        one | {"name": deployments.prefix() + one["name"], "work_pool": pool}
        for one in project["deployments"]
        if one["name"] not in but and (with_examples or "schedules" not in one)
    ]
    write_atomically(file := home / "prefect" / "prefect.yaml", yaml.safe_dump(project))
    write_atomically(log := home / "logs" / "deployments.log", "")
    command = [*PREFECT, "--no-prompt", "deploy", "--all", "--prefect-file", str(file)]
    if run_logged(command, log, "Applying deployments", env=env):
        raise TrainwayError(
            f"Cannot apply the deployments:\n{last_lines(log)}\n",
            f"See {log}.",
            code="server.deployment_failed",
        )


def start_worker(home: Home, env: dict[str, str]) -> Service:
    """Start Prefect's process worker for the home's pool."""
    options = f"--pool={deployments.pool_name()}", "--type=process", "--install-policy=never"
    settings = env | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
    argv = [sys.executable, "-m", worker_main.__name__, "worker", "start", *options]
    return Service(home, "worker", argv, settings, worker_main.ORPHANED)
