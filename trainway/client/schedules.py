"""Schedules for `retrain`. Each is a deployment of its own, which runs one at a time."""

# ruff: noqa: PLC0415 (Prefect is slow to import, and reads its settings when it is)

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypedDict
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError

from trainway.client.arguments import Overrides, PathLike, override_lines
from trainway.core.errors import BadInput, suggest
from trainway.core.home import Home
from trainway.pipeline.start import draft
from trainway.runs.record import ACTIVE
from trainway.runs.run import Run, new_run_id
from trainway.servers import deployments, schedule_copies
from trainway.spec.fields import check_name, seconds_in
from trainway.spec.migrations import migrate_overrides

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.responses import DeploymentResponse

MIN_SECONDS = 10
STARTING_SECONDS = 120  # within which a flow run has stored its run
CRON_ADVICE = "Give minute, hour, day, month and weekday: 0 3 * * * is daily at 03:00."


class LastRun(TypedDict):
    """A schedule's latest run. `state` is Prefect's name, and `cause` says why it failed."""

    run_id: str
    state: str
    started: float
    cause: str | None


class ScheduleInfo(TypedDict):
    """A schedule, with the time of its `next` run in seconds since the Unix epoch."""

    name: str
    active: bool
    when: str  # a cron line, or an interval in words
    timezone: str
    spec: str | None
    target: str | None
    overrides: list[str]
    next: float | None
    last: LastRun | None


class Schedules:
    """`client.schedules`. They need `trainway up`, or a team's Prefect server."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def add(
        self,
        name: str,
        spec: PathLike,
        cron: str | None = None,
        every: str | None = None,
        zone: str = "UTC",
        target: str | None = None,
        overrides: Overrides | None = None,
    ) -> None:
        """Create a schedule that retrains a spec whenever something has changed.

        Args:
            name: The schedule's.
            spec: A preset's name or a spec file.
            cron: When to run, like `0 3 * * *`.
            every: Or else an interval, like `6h`.
            zone: The time zone of the cron line.
            target: A target profile's name or file. Default: the spec's.
            overrides: Settings by dotted key.

        Raises:
            BadInput: If the name is taken, or the timing or the spec is wrong.
        """
        spec, lines = os.fspath(spec), override_lines(overrides)

        try:
            check_name(name)
        except ValueError as error:
            raise BadInput(
                f"{name!r} cannot name a schedule: {error}", code="schedule.bad_name"
            ) from error
        with deployments.open_client(self._home) as client:
            timing = _parse_timing(cron, every, zone)
            draft(self._home, spec, target, lines, "RUN")
            if name in dict(deployments.pool_deployments(client)):
                raise BadInput(
                    f"{name} is taken.",
                    "Choose another name, or remove that schedule.",
                    code="schedule.name_taken",
                )
            parameters = deployments.parameters_for(spec, target, lines)
            schedule_copies.create(client, name, [{"schedule": timing}], parameters)
            schedule_copies.keep(self._home, client)

    def pause(self, name: str) -> None:
        """Start no more runs until it is resumed. A run that has begun goes on."""
        self._set_active(name, False)

    def resume(self, name: str) -> None:
        """Let a paused schedule start runs again."""
        self._set_active(name, True)

    def _set_active(self, name: str, active: bool) -> None:
        with deployments.open_client(self._home) as client:
            deployment = _find_schedule(client, name)
            for schedule in deployment.schedules:
                client.update_deployment_schedule(deployment.id, schedule.id, active=active)
            if active and deployment.paused:
                client.resume_deployment(deployment.id)
            schedule_copies.keep(self._home, client)

    def remove(self, name: str) -> None:
        """Delete the schedule. The runs and models that it made are kept."""
        with deployments.open_client(self._home) as client:
            client.delete_deployment(_find_schedule(client, name).id)
            schedule_copies.keep(self._home, client)

    def run(self, name: str, run_id: str | None = None) -> str:
        """Start a schedule's run now, and return its id. Calls with one `run_id` start one run.

        Raises:
            BadInput: If the schedule is unknown, or one of its runs is still going.
        """
        run_id = run_id or new_run_id()
        with deployments.open_client(self._home) as client:
            deployment = _find_schedule(client, name)
            going = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
            other = _first_flow_run(client, deployment, going, "EXPECTED_START_TIME_DESC")
            if other and other.name != run_id and _is_alive(self._home, other):
                raise BadInput(
                    f"A run of {name} is still going.",
                    "A schedule's runs never overlap.",
                    code="schedule.run_active",
                )
            client.create_flow_run_from_deployment(
                deployment.id, parameters={"run_id": run_id}, name=run_id, idempotency_key=run_id
            )
        return run_id

    def list(self) -> list[ScheduleInfo]:
        """List the schedules, each with its `next` and its `last` run."""
        with deployments.open_client(self._home) as client:
            return [
                _describe(client, name, one)
                for name, one in sorted(schedule_copies.scheduled_deployments(client).items())
            ]


def _parse_timing(cron: str | None, every: str | None, zone: str) -> Any:
    """Build Prefect's schedule from a cron line or an interval."""
    from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule

    if zone != "UTC" and zone not in (zones := available_timezones()):
        raise BadInput(
            f"No time zone is called {zone}.",
            suggest(zone, zones),
            code="schedule.unknown_time_zone",
        )
    if bool(cron) == bool(every):
        raise BadInput(
            "A schedule needs either a cron line or an interval.",
            code="schedule.cron_or_interval_needed",
        )
    try:
        if cron:
            if len(cron.split()) != 5 and not cron.startswith("@"):
                raise ValueError
            timing = CronSchedule(cron=cron, timezone=zone)
            _require_a_day(cron)
            return timing
        if (seconds := seconds_in(every or "")) < MIN_SECONDS:
            raise BadInput(
                f"The least interval is {MIN_SECONDS} seconds.", code="schedule.interval_too_short"
            )
        return IntervalSchedule(interval=timedelta(seconds=seconds), timezone=zone)
    except (ValueError, OverflowError) as error:
        if cron:
            raise BadInput(
                f"{cron} is not a cron line.", CRON_ADVICE, code="schedule.bad_cron"
            ) from error
        raise BadInput(
            f"{every} is not an interval.",
            "Write it like 30m, 6h or 7d.",
            code="schedule.bad_interval",
        ) from error


def _require_a_day(cron: str) -> None:
    """Refuse a cron line like 0 0 30 2 *, which Prefect takes and then never schedules."""
    try:
        CronSim(cron, datetime.now())
    except CronSimError as error:
        # Prefect has accepted the line, so any other complaint is about a form that only it knows.
        _, _, days, _, weekdays = [*cron.split(), "", "", "", ""][:5]
        if "day-of-month" in str(error) and weekdays == "*" and re.fullmatch(r"[\d,-]+", days):
            raise BadInput(
                f"{cron} names a day that never comes.",
                CRON_ADVICE,
                code="schedule.impossible_date",
            ) from None


def _find_schedule(client: SyncPrefectClient, name: str) -> DeploymentResponse:
    if name not in (known := schedule_copies.scheduled_deployments(client)):
        raise BadInput(
            f"No schedule is called {name}.", suggest(name, known), code="schedule.not_found"
        )
    return known[name]


def _first_flow_run(
    client: SyncPrefectClient,
    deployment: DeploymentResponse,
    wanted: Mapping[str, object],
    order: str,
) -> Any:
    """Return a deployment's first flow run that passes the filter, in that order."""
    from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
    from prefect.client.schemas.sorting import FlowRunSort

    found = client.read_flow_runs(
        deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [deployment.id]}}),
        flow_run_filter=FlowRunFilter.model_validate(wanted),
        sort=FlowRunSort(order),
        limit=1,
    )
    return found[0] if found else None


def _is_alive(home: Home, flow_run: Any) -> bool:
    """Tell whether a flow run is starting or has a driver. One whose worker was killed never ends in Prefect."""
    if (run := Run(home, flow_run.name)).exists():
        return run.current().status in ACTIVE
    return time.time() - flow_run.state.timestamp.timestamp() < STARTING_SECONDS


def _describe(client: SyncPrefectClient, name: str, deployment: DeploymentResponse) -> ScheduleInfo:
    timing: Any = deployment.schedules[0].schedule
    active = not deployment.paused and any(schedule.active for schedule in deployment.schedules)
    # One that was dropped as an overlap never got as far as taking a run's id for its name.
    named = {"start_time": {"is_null_": False}, "name": {"like_": "20______-"}}
    last = _first_flow_run(client, deployment, named, "START_TIME_DESC")
    return {
        "name": name,
        "active": active,
        "when": getattr(timing, "cron", None) or f"every {getattr(timing, 'interval', timing)}",
        "timezone": timing.timezone or "UTC",
        "spec": deployment.parameters.get("spec"),
        "target": deployment.parameters.get("target"),
        "overrides": migrate_overrides(deployment.parameters.get("overrides") or ()),
        "next": _next_time(timing) if active else None,
        "last": None
        if last is None
        else {
            "run_id": last.name,
            "state": last.state_name,
            "started": last.start_time.timestamp(),
            "cause": _cause_of(last.state),
        },
    }


def _next_time(timing: Any) -> float | None:
    """Compute when a schedule is next due, as Prefect's scheduler does. That plans only 100 days ahead."""
    from prefect.server.schemas import schedules
    from prefect.utilities.asyncutils import run_coro_as_sync

    served = getattr(schedules, type(timing).__name__).model_validate(timing.model_dump())
    dates: Any = run_coro_as_sync(served.get_dates(n=1))
    return dates[0].timestamp() if dates else None


def _cause_of(state: Any) -> str | None:
    """Return why a flow run failed, by Prefect, which also knows of a crash before there was a record."""
    if not (state.is_failed() or state.is_crashed()):
        return None
    return re.sub(r"^Flow run encountered an exception: \w+: ", "", state.message or "") or None
