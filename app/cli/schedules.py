"""The commands under `schedule`, which retrain at set times."""

from typing import Annotated

from app.cli.clients import client_with_home_prefect
from app.cli.parameters import Out, Set, SpecName, Target, Text, arg
from trainway.client.schedules import ScheduleInfo
from trainway.core.formatting import when

Name = Annotated[str, arg("The schedule's name.")]


def add(
    name: Name,
    spec: SpecName,
    /,
    *,
    out: Out,
    cron: Annotated[Text, arg("Like '0 3 * * *'.", "LINE")] = None,
    every: Annotated[Text, arg("Or an interval, like 6h.", "TIME")] = None,
    timezone: Annotated[str, arg("Like Europe/Berlin. Default: UTC.", "ZONE")] = "UTC",
    target: Target = None,
    overrides: Set = (),
) -> None:
    client_with_home_prefect().schedules.add(name, spec, cron, every, timezone, target, overrides)
    list_all(out=out)


def list_all(*, out: Out) -> None:
    found = client_with_home_prefect().schedules.list()

    def show() -> None:
        out.table(
            ("Schedule", "Spec", "When", "Time zone", "Next", "Last"),
            map(_row, found),
            "No schedules yet.",
        )
        for one in found:
            if cause := one["last"] and one["last"]["cause"]:
                out.line(f"The last run of {one['name']} failed: {cause}")

    out.result(found, show)


def _row(schedule: ScheduleInfo) -> list[object]:
    coming = "being planned" if schedule["active"] else "paused"
    if schedule["next"]:
        coming = when(schedule["next"], schedule["timezone"])
    last = "{run_id} {state}".format(**schedule["last"]) if schedule["last"] else None
    return [*(schedule[key] for key in ("name", "spec", "when", "timezone")), coming, last]


def pause(name: Name, /, *, out: Out) -> None:
    client_with_home_prefect().schedules.pause(name)
    list_all(out=out)


def resume(name: Name, /, *, out: Out) -> None:
    client_with_home_prefect().schedules.resume(name)
    list_all(out=out)


def remove(name: Name, /, *, out: Out) -> None:
    client_with_home_prefect().schedules.remove(name)
    list_all(out=out)


def run(name: Name, /, *, out: Out) -> None:
    run_id = client_with_home_prefect().schedules.run(name)
    out.result({"run_id": run_id, "status": "pending"}, lambda: out.line(run_id))
