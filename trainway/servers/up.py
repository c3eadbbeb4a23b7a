"""`trainway up`: the web app, Prefect's server, a worker and MLflow's server, together."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from filelock import Timeout

from trainway.core.errors import BadInput
from trainway.core.files import write_json
from trainway.core.home import SERVERS_FILE, SERVERS_LOCK, STARTED_FILE, Home, running_servers
from trainway.core.privacy import redact
from trainway.runtime import own_packages
from trainway.servers import prefect_api, schedule_copies, up_ports, worker
from trainway.servers.addresses import address_of
from trainway.servers.service import Service
from trainway.tracking import mlflow_store


def serve(
    home: Home,
    host: str,
    ports: Mapping[str, int | None],
    web_module: str,
    ready: Callable[[dict[str, str]], None],
    attend: Callable[[str], object],
) -> None:
    """Serve until interrupted, calling `attend` often with Prefect's address.

    A team's server that the environment names is used, not started.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(home.lock(SERVERS_LOCK).acquire(timeout=1))
        except Timeout:
            servers = reversed(running_servers(home).items())
            where = ", ".join(f"{name}: {url}" for name, url in servers)
            raise BadInput(
                f"`trainway up` is already serving {home.root}.",
                where,
                code="server.already_running",
            ) from None
        (home / SERVERS_FILE).unlink(missing_ok=True)
        stack.callback((home / SERVERS_FILE).unlink, missing_ok=True)
        taken = stack.enter_context(up_ports.take(home, host, ports))
        services, urls, health = [], {}, {}
        if port := taken.get("mlflow"):
            services.append(stack.enter_context(_start_mlflow(home, host, port)))
            health[services[-1]] = f"{address_of(host, port)}/health"
        urls["mlflow"] = address_of(host, port) if port else mlflow_store.tracking_uri(home)
        client = {"TRAINWAY_HOME": str(home.root), "TRAINWAY_STARTING_FOLDER": str(Path.cwd())}
        if port and mlflow_store.is_server(mlflow_store.tracking_uri(home)):
            # Unlike its server, the store needs no password.
            client["MLFLOW_TRACKING_URI"] = mlflow_store.home_store_uri(home)
        secret = {}  # for Prefect's own commands. The web app finds it, while this process lives.
        if port := taken.get("prefect"):
            services.append(
                stack.enter_context(prefect_api.run_server(home, port, True, lambda: None, host))
            )
            secret["PREFECT_API_AUTH_STRING"] = prefect_api.auth_string(home)
        urls["prefect"] = f"{address_of(host, port)}/api" if port else os.environ["PREFECT_API_URL"]
        client["PREFECT_API_URL"] = urls["prefect"]
        scheduled = worker.claim_pool(home, urls["prefect"], is_shared=not port)
        port = taken["web"]
        web = [*own_packages.command(web_module), host, str(port)]
        services.append(stack.enter_context(Service(home, "web", web, client)))
        urls["web"] = address_of(host, port)
        health[services[-1]] = f"{urls['web']}/_stcore/health"
        is_first_time = not schedule_copies.has_copies(home, urls["prefect"])
        worker.apply_deployments(home, client | secret, scheduled, with_examples=is_first_time)
        schedule_copies.restore(home, urls["prefect"])
        services.append(stack.enter_context(worker.start_worker(home, client | secret)))
        for service, url in health.items():
            service.wait_for(url)
        shown = {name: redact(url) for name, url in urls.items()}
        write_json(home / STARTED_FILE, [service.name for service in services])
        write_json(home / SERVERS_FILE, shown)
        ready(shown)
        while True:
            time.sleep(0.5)
            for service in services:
                service.keep_alive()
            attend(urls["prefect"])


def _start_mlflow(home: Home, host: str, port: int) -> Service:
    uri = mlflow_store.tracking_uri(home)
    uri = mlflow_store.home_store_uri(home) if mlflow_store.is_server(uri) else uri
    mlflow_store.connect(home, uri)  # creates the database, under the lock
    artifacts = (home / "mlflow" / "artifacts").as_uri()
    argv = [
        sys.executable,
        "-m",
        "trainway.servers.mlflow_main",
        host,
        str(port),
        artifacts,
    ]
    return Service(home, "mlflow", argv, {"MLFLOW_BACKEND_STORE_URI": uri})
