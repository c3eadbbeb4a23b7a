"""Finding a home's deployments on its Prefect server."""

# ruff: noqa: PLC0415 (Prefect is slow to import, and reads its settings when it is)

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypedDict

from trainway.core.errors import BadInput, TrainwayError, suggest
from trainway.core.home import Home, starting_folder
from trainway.core.privacy import redact
from trainway.servers import prefect_api
from trainway.spec.fields import check_name
from trainway.spec.load import PRESETS, anchor_overrides, find_spec, resolve_paths

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.responses import DeploymentResponse

POOL_VARIABLE, USUAL_POOL = "TRAINWAY_POOL", "trainway"


def pool_name() -> str:
    """Return the name of this home's work pool.

    A run's record lies in one home, so on a shared server each home needs a pool of its own.
    """
    try:
        return check_name(os.environ.get(POOL_VARIABLE) or USUAL_POOL)
    except ValueError as error:
        raise BadInput(
            f"{POOL_VARIABLE} cannot name a work pool: {error}", code="server.bad_pool_name"
        ) from error


def prefix() -> str:
    """Return the prefix of this pool's deployments, whose names must be unique on the whole server."""
    return "" if pool_name() == USUAL_POOL else f"{pool_name()}."


def api_of(home: Home) -> str:
    """Return the URL of Prefect's API, or raise `BadInput` if no server is known."""
    url = prefect_api.known_url(home)
    if not url or prefect_api.is_private_server(url, home):  # which has no worker or schedules
        raise BadInput(
            "No Prefect server is running.",
            "Start `trainway up`, or set PREFECT_API_URL.",
            code="server.prefect_not_running",
        )
    return url


@contextmanager
def open_client(home: Home, url: str | None = None) -> Iterator[SyncPrefectClient]:
    """Open a client of Prefect's server for the block, and turn its HTTP errors into Trainway's."""
    url = url or api_of(home)
    prefect_api.prepare_environment()
    import httpx
    from prefect import get_client

    prefect_api.require_answer(url, home)
    try:
        with prefect_api.point_at(url, home), get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPError as error:
        raise TrainwayError(
            f"Prefect at {redact(url)} failed: {redact(str(error))[:300]}",
            "See prefect.log in the home's logs folder, or start `trainway up` again.",
            code="server.prefect_request_failed",
        ) from error


def pool_deployments(client: SyncPrefectClient) -> Iterator[tuple[str, DeploymentResponse]]:
    """Yield the deployments whose names have this pool's prefix, each with the rest of its name."""
    offset = 0
    while page := client.read_deployments(offset=offset):
        offset += len(page)
        yield from ((d.name[len(prefix()) :], d) for d in page if d.name.startswith(prefix()))


def find(client: SyncPrefectClient, name: str) -> DeploymentResponse:
    """Find a deployment by `FLOW/NAME` or `NAME`."""
    known, short = list(pool_deployments(client)), name.rpartition("/")[2]
    alike = {
        f"{client.read_flow(d.flow_id).name}/{unprefixed}": d
        for unprefixed, d in known
        if unprefixed == short
    }
    matches = [full for full in alike if name in (full, full.partition("/")[2])]
    if len(matches) != 1:
        cause = f"{'More than one' if matches else 'No'} deployment is called {name}."
        advice = suggest(name, matches or {unprefixed for unprefixed, _ in known})
        raise BadInput(
            cause,
            advice or "`trainway up` applies Trainway's own.",
            code="server.unknown_deployment",
        )
    return alike[matches[0]]


class RunParameters(TypedDict):
    """The parameters of a flow that trains from a spec."""

    spec: str | None
    target: str | None
    overrides: list[str]


def parameters_for(spec: str | None, target: str | None, overrides: Sequence[str]) -> RunParameters:
    """Build a flow's parameters with absolute paths, since a worker starts elsewhere."""
    path = find_spec(spec) if spec and not os.path.isabs(spec) else None  # or the worker's
    return {
        "spec": str(path) if path and path.parent != PRESETS else spec,
        "target": resolve_paths("compute.target", target, starting_folder()),
        "overrides": anchor_overrides(overrides),
    }
