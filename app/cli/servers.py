"""`up` and `run`."""

from __future__ import annotations

import os
import signal
import time
from argparse import Namespace
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from app.cli.output import Output
from app.cli.runs import show_run
from app.cli.watch import watching
from trainway.errors import BadInput, TrainwayError, suggest
from trainway.home import Home, starting_folder
from trainway.runs.record import ACTIVE
from trainway.runs.run import Run, new_run_id
from trainway.servers import prefect_api
from trainway.servers.addresses import running_servers
from trainway.spec.load import PRESETS, anchor_overrides, find_spec, located

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.responses import DeploymentResponse


def up(arguments: Namespace, output: Output) -> None:
    home = Home.open()
    prefect_api.use_own_settings(home)
    from flows.recovery import Recovery
    from trainway.servers.up import serve

    recovery = Recovery(home)

    def attend(api: str) -> None:
        for run_id in recovery(api):
            output.news(f"Picked up the interrupted run {run_id}.")

    def ready(urls: dict[str, str]) -> None:
        pages = {"Prefect": urls["prefect"].removesuffix("/api"), "MLflow": urls["mlflow"]}
        output.result(urls, lambda: output.fields({**pages}))
        output.news(f"For the prefect command: export PREFECT_API_URL={urls['prefect']}")
        output.news("Ready. Try `trainway run train-digits`. Ctrl-C stops the servers.")

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, _stop_once)
    output.news("Starting Prefect, a worker and MLflow.")
    with suppress(KeyboardInterrupt):
        serve(home, arguments.prefect_port, arguments.mlflow_port, ready, attend)
    output.news("Stopped.")
    for left in Run.all(home):
        if left.read().status in ACTIVE:
            ways = (
                f"`trainway resume {left.id}` finishes it, and `trainway cancel {left.id}` stops it"
            )
            output.news(f"A run is unfinished, and its job goes on: {ways}.")


def _stop_once(number: int, frame: object) -> None:
    for later in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(later, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt


def run(arguments: Namespace, output: Output) -> int:
    home = Home.open()
    own = running_servers(home).get("prefect")
    if not (url := os.environ.get("PREFECT_API_URL") or own):
        raise BadInput(
            "No Prefect server is running.", "Start `trainway up`, or set PREFECT_API_URL."
        )
    prefect_api.use_own_settings(home)
    from flows.hosting import connected, get_client

    started = Run(home, new_run_id())
    with connected(url), get_client(sync_client=True) as client:
        prefect_api.require_answer(url)
        deployment = _deployment(client, arguments.deployment)
        parameters = _parameters(deployment, arguments) | {"run_id": started.id}
        if url == own:  # its worker sees what this process sees
            from trainway.starting import draft

            draft(
                home, parameters["spec"], parameters["target"], parameters["overrides"], started.id
            )
        flow_run = client.create_flow_run_from_deployment(
            deployment.id, parameters=parameters, name=started.id
        )
        handle = {
            "run_id": started.id,
            "status": "pending",
            "prefect": {"flow_run_id": str(flow_run.id)},
        }
        if arguments.detach:
            output.result(handle, lambda: output.line(started.id))
            return 0
        output.news(f"Run {started.id}: {url.removesuffix('/api')}/runs/flow-run/{flow_run.id}")
        state = _wait(client, flow_run.id, started, output)
    if started.exists():
        exit_status = show_run(started, output).exit_status
        return 1 if exit_status is None else exit_status
    if not state.is_completed():
        raise TrainwayError(f"The flow run ended as {state.name}: {state.message}")
    output.result(
        handle | {"status": "succeeded"}, lambda: output.line("Completed on another machine.")
    )
    return 0


def _deployment(client: SyncPrefectClient, name: str) -> DeploymentResponse:
    known = {f"{client.read_flow(d.flow_id).name}/{d.name}": d for d in client.read_deployments()}
    matches = [full for full in known if name in (full, full.partition("/")[2])]
    if len(matches) != 1:
        cause = f"{'More than one' if matches else 'No'} deployment is called {name}."
        raise BadInput(cause, suggest(name, matches or [d.name for d in known.values()]))
    return known[matches[0]]


def _parameters(deployment: DeploymentResponse, arguments: Namespace) -> dict[str, Any]:
    """The worker starts elsewhere, so paths are made absolute."""
    own = deployment.parameters
    spec = own.get("spec")
    if arguments.spec:
        path = find_spec(arguments.spec)
        spec = arguments.spec if path.parent == PRESETS else str(path)
    if not spec:
        raise BadInput(f"The deployment {deployment.name} has no spec.", "Give one with --spec.")
    return {
        "spec": spec,
        "target": located("compute.target", arguments.target, starting_folder())
        or own.get("target"),
        "overrides": [*own.get("overrides", []), *anchor_overrides(arguments.overrides)],
    }


def _wait(client: SyncPrefectClient, flow_run_id: Any, started: Run, output: Output) -> Any:
    import httpx

    try:
        with watching(started, output):
            while not ((state := client.read_flow_run(flow_run_id).state) and state.is_final()):
                if started.exists() and started.current().status == "interrupted":
                    break
                time.sleep(1)
    except (KeyboardInterrupt, httpx.HTTPError) as reason:
        cause = (
            "Stopped watching" if isinstance(reason, KeyboardInterrupt) else "Lost Prefect's server"
        )
        advice = (
            f"See `trainway status {started.id}`, or stop it with `trainway cancel {started.id}`."
        )
        raise TrainwayError(f"{cause}; the run is not cancelled.", advice) from None
    return state
