"""The places where runs can go: each one's profile, its `doctor` result, its queue and its jobs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import streamlit as st

from app.web import address, background, markup
from app.web.errors import show_errors
from app.web.markup import text
from trainway.client.api import Client
from trainway.core.formatting import counted, duration, value_text, when

if TYPE_CHECKING:
    from trainway.client.targets import HostQueue

ENDED_RUNS = 3
REFRESH_SECONDS = 10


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
    target = client.targets.get(name)
    operation = client.operations.get("doctor", subject := f"{name} {target.digest}")
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(text(name), anchor=False)
        help = "It runs `trainway doctor`, which on a cluster submits a small job."
        if st.button(
            "Check",
            key=f"check {name}",
            help=help,
            disabled=bool(target.error) or background.is_running(operation),
        ):
            client.operations.start("doctor", subject, target=name)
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
        st.caption("The profile has not been checked as it is now.")
    elif report := background.outcome_of(operation):
        verdict = "All checks passed" if report["ok"] else "A check failed"
        (st.success if report["ok"] else st.error)(f"{verdict} on {when(operation.started)}.")
        rows = (
            (one["name"], markup.badge(one["status"]), one["detail"], one["remedy"])
            for one in report["checks"]
        )
        markup.table(["Check", "Result", "Detail", "Remedy"], rows)
    # Another host is asked only on request, since that takes a login.
    shows_queue = target.kind == "local" or (
        target.kind == "ssh" and address.toggle("Show the hosts' queues", f"queue of {name}")
    )

    @st.fragment(run_every=REFRESH_SECONDS)
    def live() -> None:
        with show_errors():
            for host in client.targets.queue(name) if shows_queue else []:
                _queue(host)
        _jobs(client, name)

    live()


def _queue(host: HostQueue) -> None:
    st.markdown(f"**The queue of {text(host.host)}**")
    if host.error:
        st.error(text(host.error))
        return
    size = [
        counted(host.gpus, "GPU"),
        counted(host.cores, "core"),
        f"{host.megabytes / 1024:.0f} GiB",
    ]
    busy = (f"GPU {gpu} is used by {what}." for gpu, what in host.other_programs.items())
    idle = [] if host.jobs else ["No job is running or waiting."]
    st.caption(text(" ".join([f"{', '.join(size)}.", *busy, *idle])))
    rows = [
        (
            markup.badge(job.state),
            job.user,
            markup.run_link(job.run_id, job.name) if job.run_id else job.name,
            job.size,
            duration(job.seconds),
        )
        for job in host.jobs
    ]
    if rows:
        markup.table(["State", "User", "Job", "Size", "For"], rows)


def _jobs(client: Client, name: str) -> None:
    if not (jobs := client.targets.jobs(name, ENDED_RUNS)):
        st.caption("No run of this home has had a job on it.")
        return
    st.markdown("**This home's jobs**")
    listed = [
        (markup.run_link(job.run_id), job.name, job.id, markup.badge(job.state)) for job in jobs
    ]
    markup.long_table(["Run", "Job", "Job id", "State"], listed, f"jobs_{name}")
    st.caption(
        f"These are the jobs of the runs that are going on, and of the last {ENDED_RUNS} that ended."
    )
