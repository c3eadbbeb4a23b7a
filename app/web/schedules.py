"""Schedules for retraining."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING
from zoneinfo import available_timezones

import streamlit as st

from app.web import common, dialogs, markup
from app.web.common import forget_run_ids
from app.web.errors import MORE, show_errors
from app.web.markup import text
from app.web.spec_form import choose_spec
from trainway.client.api import Client
from trainway.core.formatting import when

if TYPE_CHECKING:
    from trainway.client.schedules import ScheduleInfo

REFRESH_SECONDS = 5
CREATED = "schedule created"
FIELDS = {"compute.target": "Target"}


def show() -> None:
    client = Client()
    st.header("Schedules", anchor=False)
    st.caption(
        "A scheduled run registers its data again, and trains only if something has changed."
    )
    with st.expander("Create a schedule"), show_errors(FIELDS):
        _create(client)

    @st.fragment(run_every=REFRESH_SECONDS)
    def live() -> None:
        with show_errors():
            for schedule in client.schedules.list():
                with st.container(border=True, key=f"schedule-{schedule['name']}"):
                    _one(client, schedule)

    live()


def _one(client: Client, schedule: ScheduleInfo) -> None:
    schedules = client.schedules
    name, active, last = schedule["name"], schedule["active"], schedule["last"]

    def remove(_: object) -> None:
        schedules.remove(name)
        forget_run_ids()

    about, coming, earlier, actions = st.columns([4, 2, 3, 5], vertical_alignment="center")
    timing = f"{schedule['when']} · {schedule['timezone']}"
    badge = ":green-badge[active]" if active else ":gray-badge[paused]"
    about.markdown(f"**{text(name)}** {badge}  \n:gray[{text(timing)}]")
    next_one = when(schedule["next"], schedule["timezone"]) if schedule["next"] else "None"
    coming.markdown(f":gray[Next run]  \n{next_one}")
    words = f"{last['state']}, {when(last['started'], schedule['timezone'])}" if last else "None"
    with earlier.container(gap=None):
        if last and client.runs.exists(last["run_id"]):
            st.markdown(":gray[Last run]")
            markup.show(markup.run_link(last["run_id"], words))
        else:
            st.markdown(f":gray[Last run]  \n{text(words)}")
    with actions.container(
        horizontal=True, horizontal_alignment="right", vertical_alignment="center"
    ):
        if st.button("Run now", key=f"run {name}"):
            ids = st.session_state.setdefault("run ids", {})  # so that a double click starts one
            schedules.run(
                name, ids.setdefault(f"{name} at {time.time() // 10}", client.runs.new_id())
            )
            st.toast("The run is starting.")
        if st.toggle("Active", active, key=f"{name} is {active}") != active:
            (schedules.pause if active else schedules.resume)(name)
            st.rerun()
        dialogs.confirm(
            "Remove",
            f"Remove the schedule {name}?",
            "Its runs and models are kept.",
            "Remove for good",
            remove,
            key=f"remove {name}",
        )
    asked = {"spec": schedule["spec"], "target": _target_of(client, schedule)}
    facts = (markup.joined([markup.muted(key), value], " ") for key, value in asked.items())
    settings = (markup.box("lines", line) for line in schedule["overrides"])
    markup.show(markup.box("lines", markup.row(*facts, *settings)))
    if last and last["cause"]:
        st.error(text(last["cause"]))


def _target_of(client: Client, schedule: ScheduleInfo) -> str:
    if schedule["target"]:
        return schedule["target"]
    with show_errors():  # Its spec may have been moved since.
        return client.specs.values(schedule["spec"] or "", schedule["overrides"])["compute.target"]
    return "unknown"


def _create(client: Client) -> None:
    spec = choose_spec(client)
    kept = partial(common.kept, "schedule")
    first, second = st.columns(2), st.columns(3)
    name = first[0].text_input("Name", **kept("name")).strip()
    targets = client.targets.names()
    target = first[1].selectbox("Target", targets, None, placeholder="The spec's", **kept("target"))
    cron = second[0].text_input(
        "Cron line", placeholder="0 3 * * * is daily at 03:00", **kept("cron")
    )
    every = second[1].text_input("Or an interval", placeholder="Like 6h", **kept("every"))
    zones = sorted({"UTC", *available_timezones()})
    visitors_zone = st.context.timezone if st.context.timezone in zones else "UTC"
    zone = second[2].selectbox("Time zone", zones, zones.index(visitors_zone), **kept("zone"))
    more = st.text_area(
        MORE, placeholder="Like retrain.from_champion=true", height=80, **kept("more")
    )
    if not st.button("Create", type="primary"):
        return
    if not (spec and name):
        st.error("Choose a spec, and give the schedule a name.")
        return
    asked = (
        name,
        spec,
        cron.strip(),
        every.strip(),
        zone,
        target,
        client.specs.overrides({}, {}, more),
    )
    is_second_click = st.session_state.get(CREATED) == asked and any(
        one["name"] == name and one["active"] for one in client.schedules.list()
    )
    if not is_second_click:
        client.schedules.add(*asked)
        st.session_state[CREATED] = asked
    st.success(text(f"The schedule {name} is active."))
