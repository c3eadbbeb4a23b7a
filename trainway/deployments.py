"""Starting runs through Prefect's deployments, so that they do not depend on who started them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from trainway.errors import BadInput, TrainwayError, suggest
from trainway.home import Home, starting_folder
from trainway.privacy import redact
from trainway.runs import driver
from trainway.runs.run import Run
from trainway.servers import prefect_api
from trainway.servers.addresses import running_servers
from trainway.spec.load import PRESETS, anchor_overrides, find_spec, located

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.responses import DeploymentResponse


def api_of(home: Home) -> str:
    if not (url := os.environ.get("PREFECT_API_URL") or running_servers(home).get("prefect")):
        raise BadInput(
            "No Prefect server is running.", "Start `trainway up`, or set PREFECT_API_URL."
        )
    return url


@contextmanager
def client_for(home: Home) -> Iterator[SyncPrefectClient]:
    url = api_of(home)
    prefect_api.use_own_settings(home)
    import httpx
    from prefect import get_client
    from prefect.settings import PREFECT_API_URL, temporary_settings

    prefect_api.require_answer(url)
    try:
        with temporary_settings({PREFECT_API_URL: url}), get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPError as error:
        raise TrainwayError(
            f"Prefect at {redact(url)} failed: {redact(str(error))[:300]}",
            "See prefect.log in the home's logs folder, or start `trainway up` again.",
        ) from error


def find(client: SyncPrefectClient, name: str) -> DeploymentResponse:
    deployments = client.read_deployments()
    flows = {id: client.read_flow(id).name for id in {one.flow_id for one in deployments}}
    known = {f"{flows[one.flow_id]}/{one.name}": one for one in deployments}
    matches = [full for full in known if name in (full, full.partition("/")[2])]
    if len(matches) != 1:
        cause = f"{'More than one' if matches else 'No'} deployment is called {name}."
        raise BadInput(cause, suggest(name, matches or [d.name for d in known.values()]))
    return known[matches[0]]


def parameters_for(
    spec: str | None, target: str | None, overrides: Sequence[str]
) -> dict[str, Any]:
    """A worker starts elsewhere, so paths are made absolute."""
    path = find_spec(spec) if spec else None
    return {
        "spec": str(path) if path and path.parent != PRESETS else spec,
        "target": located("compute.target", target, starting_folder()),
        "overrides": anchor_overrides(overrides),
    }


def launch(
    home: Home,
    spec: str,
    target: str | None,
    overrides: Sequence[str],
    run_id: str,
    flow: str = "train",
) -> Run:
    """Calls with the same `run_id` start one run between them."""
    from trainway.starting import open_run

    with client_for(home) as client, home.lock("launching"):
        if not (run := Run(home, run_id)).exists():
            deployment = find(client, f"{flow}/{flow}")
            run = open_run(home, spec, target, overrides, run_id, flow)
            _hand_over(client, deployment, run, parameters_for(spec, target, overrides))
    return run


def resume(run: Run, overrides: Sequence[str] = ()) -> None:
    from trainway.resuming import prepare_to_resume, refuse_trial

    with client_for(run.home) as client, run.home.lock("launching"):
        record = run.read()
        refuse_trial(run)
        deployment = find(client, f"{record.flow}/{record.flow}")
        prepare_to_resume(run, overrides)
        _hand_over(client, deployment, run, record.request or {"spec": record.spec["name"]})


def _hand_over(
    client: SyncPrefectClient, deployment: DeploymentResponse, run: Run, parameters: dict[str, Any]
) -> None:
    import httpx

    run.update(queued=True, queued_as=None)
    try:
        made = client.create_flow_run_from_deployment(
            deployment.id, parameters=parameters | {"run_id": run.id}, name=run.id
        )
    except httpx.HTTPError as error:
        advice = "Resume it once Prefect is up."
        driver.abandon(
            run, TrainwayError(f"Prefect did not take the run: {redact(str(error))}", advice)
        )
        return
    with run.editing() as record:
        record.queued_as = str(made.id)
        record.prefect = record.prefect or {"flow_run_id": record.queued_as}
