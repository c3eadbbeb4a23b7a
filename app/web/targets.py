"""The places where runs can go: each one's profile, its `doctor` result and its jobs."""

from __future__ import annotations

import streamlit as st

from app.web import common, markup
from app.web.common import show_errors
from app.web.markup import text
from trainway.client.api import Client
from trainway.core.formatting import value_text, when

ENDED_RUNS = 3


def show() -> None:
    client = Client()
    st.header("Targets", anchor=False)
    for name in sorted(client.targets.names(), key=lambda name: name != "local"):
        with st.container(border=True, key=f"target-{name}"), show_errors():
            _one(client, name)
    folder = client.home / "targets"
    st.caption(
        text(f"Each profile in {folder} is a target. Get examples with: trainway examples targets")
    )


def _one(client: Client, name: str) -> None:
    target, operation = client.targets.get(name), client.operations.get("doctor", name)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(text(name), anchor=False)
        help = "It runs `trainway doctor`, which on a cluster submits a small job."
        if st.button(
            "Check",
            key=f"check {name}",
            help=help,
            disabled=bool(target.error) or common.is_running(operation),
        ):
            client.operations.start("doctor", name, target=name)
            st.rerun()
    if target.error:
        st.error("  \n".join(map(text, target.error.splitlines())))
        return
    settings = {"kind": target.kind} | target.settings
    markup.show(
        markup.row(
            *(markup.joined([markup.muted(key), value_text(v)], " ") for key, v in settings.items())
        )
    )
    if operation is None:
        st.caption("It has not been checked yet.")
    elif report := common.outcome_of(operation):
        verdict = "All checks passed" if report["ok"] else "A check failed"
        (st.success if report["ok"] else st.error)(f"{verdict} on {when(operation.started)}.")
        rows = (
            (one["name"], markup.badge(one["status"]), one["detail"], one["remedy"])
            for one in report["checks"]
        )
        markup.table(["Check", "Result", "Detail", "Remedy"], rows)
    if not (jobs := client.targets.jobs(name, ENDED_RUNS)):
        st.caption("It has had no jobs.")
        return
    listed = [
        (markup.run_link(job.run_id), job.name, job.id, markup.badge(job.state)) for job in jobs
    ]
    markup.long_table(["Run", "Job", "Job id", "State"], listed, f"jobs_{name}")
    st.caption(
        f"These are the jobs of the runs that are going on, and of the last {ENDED_RUNS} that ended."
    )
