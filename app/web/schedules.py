"""Schedules for retraining."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING
from zoneinfo import available_timezones

import streamlit as st

from app.web import markup
from app.web.common import forget_run_ids, show_errors
from app.web.markup import text
from app.web.spec_form import choose_spec
from trainway.client.api import Client
from trainway.core.formatting import when

if TYPE_CHECKING:
    from trainway.client.schedules import ScheduleInfo

REFRESH_SECONDS = 5


def show() -> None:
    client = Client()
    st.header("Schedules", anchor=False)
    st.caption(
        "A scheduled run registers its data again, and trains only if something has changed."
    )
    with st.expander("Create a schedule"), show_errors():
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
    about, coming, earlier, actions = st.columns([4, 2, 3, 5], vertical_alignment="center")
    spec = (schedule["spec"] or "").rpartition("/")[2]
    timing = f"{spec} · {schedule['when']} · {schedule['timezone']}"
    badge = ":green-badge[active]" if active else ":gray-badge[paused]"
    about.markdown(f"**{text(name)}** {badge}  \n:gray[{text(timing)}]")
    next_one = "Being planned" if active else "None"
    if schedule["next"]:
        next_one = when(schedule["next"], schedule["timezone"])
    coming.markdown(f":gray[Next run]  \n{next_one}")
    words = f"{last['state']}, {when(last['started'], schedule['timezone'])}" if last else "None"
    with earlier.container(gap=None):
        if last and client.runs.exists(last["run_id"]):
            st.markdown(":gray[Last run]")
            markup.show(markup.run_link(last["run_id"], words))
        else:
            st.markdown(f":gray[Last run]  \n{text(words)}")
    with actions.container(horizontal=True, horizontal_alignment="right"):
        if st.button("Run now", key=f"run {name}"):
            ids = st.session_state.setdefault("run ids", {})  # so that a double click starts one
            schedules.run(
                name, ids.setdefault(f"{name} at {time.time() // 10}", client.runs.new_id())
            )
            st.toast("The run is starting.")
        if st.button("Pause" if active else "Turn on", key=f"{name} is {active}"):
            (schedules.pause if active else schedules.resume)(name)
            st.rerun()
        if st.popover("Remove").button("Remove for good", key=f"remove {name}"):
            schedules.remove(name)
            forget_run_ids()
            st.rerun()
    if last and last["cause"]:
        st.error(text(last["cause"]))


def _create(client: Client) -> None:
    spec = choose_spec(client)
    with st.form("schedule", border=False):
        first, second = st.columns(2), st.columns(3)
        name = first[0].text_input("Name").strip()
        target = first[1].selectbox(
            "Target", client.targets.names(), None, placeholder="The spec's"
        )
        cron = second[0].text_input("Cron line", placeholder="0 3 * * * is daily at 03:00").strip()
        every = second[1].text_input("Or an interval", placeholder="Like 6h").strip()
        zones = sorted({"UTC", *available_timezones()})
        visitors_zone = st.context.timezone if st.context.timezone in zones else "UTC"
        zone = second[2].selectbox("Time zone", zones, zones.index(visitors_zone))
        more = st.text_area(
            "More settings", placeholder="Like retrain.from_champion=true", height=80
        )
        if st.form_submit_button("Create", type="primary", disabled=not spec) and spec:
            client.schedules.add(
                name, spec, cron, every, zone, target, client.specs.overrides({}, {}, more)
            )
            st.success(text(f"The schedule {name} is active."))
