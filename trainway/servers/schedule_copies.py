"""The home's copy of its schedules, from which they return when Prefect's database is lost."""

# ruff: noqa: PLC0415 (Prefect is slow to import, and reads its settings when it is)

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from trainway.core.files import check_format, read_json, write_json
from trainway.core.home import Home
from trainway.core.privacy import redact
from trainway.servers import deployments, prefect_api
from trainway.servers.deployments import RunParameters

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.responses import DeploymentResponse

FORMAT, FILE = 1, "schedules/copies.json"
COPIED = {"work_pool_name", "entrypoint", "pull_steps", "parameter_openapi_schema"}


def scheduled_deployments(client: SyncPrefectClient) -> dict[str, DeploymentResponse]:
    """Return the deployments that retrain on a schedule in this home's pool, by name."""
    return {
        name: one
        for name, one in deployments.pool_deployments(client)
        if one.schedules
        and one.parameters.get("spec")
        and (one.entrypoint or "").startswith("flows.retrain")
        and one.work_pool_name == deployments.pool_name()
    }


def create(
    client: SyncPrefectClient,
    name: str,
    timings: list[dict[str, object]],
    parameters: Mapping[str, object],
) -> None:
    """Create a deployment of `retrain` whose runs never overlap."""
    from prefect.client.schemas.actions import DeploymentScheduleCreate
    from prefect.client.schemas.objects import ConcurrencyLimitStrategy, ConcurrencyOptions

    model = deployments.find(client, "retrain/retrain")
    client.create_deployment(
        model.flow_id,
        deployments.prefix() + name,
        schedules=[DeploymentScheduleCreate.model_validate(timing) for timing in timings],
        concurrency_limit=1,
        concurrency_options=ConcurrencyOptions(
            collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
        ),
        parameters=dict(parameters),
        **model.model_dump(include=COPIED),
    )


def _read(home: Home) -> dict[str, Any]:
    if not (path := home / FILE).exists():
        return {"pools": {}}
    return check_format(read_json(path), FORMAT, path)


def kept_parameters(home: Home) -> list[RunParameters]:
    """List each schedule's `spec`, `target` and `overrides`, without asking Prefect."""
    pools = _read(home)["pools"].values()
    return [one["parameters"] for pool in pools for one in pool["schedules"].values()]


def _pool(home: Home, client: SyncPrefectClient) -> tuple[str, str]:
    """Return what names the pool for good, and its id, which a new database changes."""
    name, url = deployments.pool_name(), str(client.api_url).rstrip("/")
    server = "own" if prefect_api.is_home_server(url, home) else redact(url)
    return f"{server} {name}", str(client.read_work_pool(name).id)


def has_copies(home: Home, api: str) -> bool:
    """Tell whether the home has served this pool before, so that its copies say which schedules exist."""
    with deployments.open_client(home, api) as client:
        return _pool(home, client)[0] in _read(home)["pools"]


def keep(home: Home, client: SyncPrefectClient) -> None:
    """Copy the schedules, as Prefect has them now, into the home."""
    with home.lock("schedules"):
        copies = {
            name: {
                "timings": [
                    schedule.model_dump(mode="json", include={"schedule"})
                    | {"active": schedule.active and not one.paused}
                    for schedule in one.schedules
                ],
                "parameters": one.parameters,
            }
            for name, one in scheduled_deployments(client).items()
        }
        key, id = _pool(home, client)
        pools = _read(home)["pools"] | {key: {"id": id, "schedules": copies}}
        write_json(home / FILE, {"format": FORMAT, "pools": pools})


def restore(home: Home, api: str) -> None:
    """Add the home's schedules to a database that is new since they were copied, and copy them anew."""
    with deployments.open_client(home, api) as client:
        key, id = _pool(home, client)
        if (pool := _read(home)["pools"].get(key)) and pool["id"] != id:
            for name, one in pool["schedules"].items():
                create(client, name, one["timings"], one["parameters"])
        keep(home, client)
