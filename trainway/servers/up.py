"""Prefect's server, a worker and MLflow's server, together."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from filelock import Timeout

from trainway import mlflow_store
from trainway.ask import last_lines, run_logged
from trainway.errors import BadInput, TrainwayError
from trainway.files import write_json
from trainway.home import Home
from trainway.privacy import redact
from trainway.servers import addresses, prefect_api
from trainway.servers.addresses import HOST, free_port
from trainway.servers.service import Service
from trainway.spec.load import PRESETS

POOL = "trainway"
PREFECT = [sys.executable, "-m", "prefect"]


def serve(
    home: Home,
    prefect_port: int | None,
    mlflow_port: int | None,
    ready: Callable[[dict[str, str]], None],
    attend: Callable[[str], object],
) -> None:
    """Serve until interrupted, calling `attend` often with Prefect's address.

    A team's server that the environment names is used, not started.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(home.lock(addresses.LOCK).acquire(timeout=1))
        except Timeout:
            where = " and ".join(addresses.running_servers(home).values())
            raise BadInput(
                f"`trainway up` is already serving {home.root} {where}".strip() + "."
            ) from None
        (home / addresses.FILE).unlink(missing_ok=True)
        stack.callback((home / addresses.FILE).unlink, missing_ok=True)
        services, urls = [], {}
        if port := _own_port("MLFLOW_TRACKING_URI", mlflow_port, 5000):
            mlflow = stack.enter_context(_mlflow_server(home, port))
            services.append(mlflow)
        urls["mlflow"] = f"http://{HOST}:{port}" if port else mlflow_store.tracking_uri(home)
        if port := _own_port("PREFECT_API_URL", prefect_port, 4200):
            services.append(
                stack.enter_context(prefect_api.serving(home, port, True, lambda: None))
            )
        urls["prefect"] = f"http://{HOST}:{port}/api" if port else os.environ["PREFECT_API_URL"]
        client = {"PREFECT_API_URL": urls["prefect"], "TRAINWAY_HOME": str(home.root)}
        _apply_deployments(home, client)
        services.append(stack.enter_context(_worker(home, client)))
        if services[0].name == "mlflow":
            mlflow.wait_for(f"{urls['mlflow']}/health")
        shown = {name: redact(url) for name, url in urls.items()}
        write_json(home / addresses.FILE, shown)
        ready(shown)
        while True:
            time.sleep(0.5)
            for service in services:
                service.keep_alive()
            attend(urls["prefect"])


def _own_port(variable: str, chosen: int | None, usual: int) -> int | None:
    """The port to start a server on; none if `variable` names someone else's.

    It may also be left over from an earlier `up`, and then nothing listens at its address.
    """
    named = urlsplit(os.environ.get(variable, ""))
    if named.scheme.startswith("http") and chosen is None:
        local = named.scheme == "http" and named.hostname in (HOST, "localhost") and named.port
        return free_port(named.port or 0) if local else None
    if chosen is None:
        return free_port(usual) or free_port()
    if not 0 <= chosen < 2**16 or not (port := free_port(chosen)):
        raise BadInput(f"Port {chosen} is in use, or not allowed.", "Choose another.")
    return port


def _mlflow_server(home: Home, port: int) -> Service:
    uri = mlflow_store.tracking_uri(home)
    uri = mlflow_store.own_uri(home) if mlflow_store.is_server(uri) else uri
    mlflow_store.connect(home, uri)  # creates the database, under the lock
    argv = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    argv += ["--artifacts-destination", (home / "mlflow" / "artifacts").as_uri()]
    # With its defaults, the server takes 16 processes and over 3 GB.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return Service(home, "mlflow", [*argv, "--workers", "1"], settings)


def _apply_deployments(home: Home, client: dict[str, str]) -> None:
    # In a wheel the file lies among the presets, and in a checkout at the top.
    file = next(
        path for folder in (PRESETS, PRESETS.parent) if (path := folder / "prefect.yaml").exists()
    )
    log = home / "logs" / "deployments.log"
    log.parent.mkdir(exist_ok=True)
    log.unlink(missing_ok=True)
    for command in (
        ["work-pool", "create", POOL, "--type", "process", "--overwrite"],
        ["deploy", "--all", "--prefect-file", str(file)],
    ):
        if run_logged([*PREFECT, "--no-prompt", *command], log, "Applying deployments", env=client):
            raise TrainwayError(
                f"Cannot apply the deployments:\n{last_lines(log)}\n", f"See {log}."
            )


def _worker(home: Home, client: dict[str, str]) -> Service:
    settings = {"PREFECT_WORKER_QUERY_SECONDS": "1", "TRAINWAY_STARTING_FOLDER": str(Path.cwd())}
    argv = [
        *PREFECT,
        "worker",
        "start",
        "--pool",
        POOL,
        "--type",
        "process",
        "--install-policy",
        "never",
    ]
    return Service(home, "worker", argv, client | settings)
