"""What can be done to a run: cancel, resume, name, reproduce and delete."""

from __future__ import annotations

from typing import TYPE_CHECKING

import streamlit as st

from app.web import address
from app.web.common import delete_button, show_errors
from trainway.client.api import Client

if TYPE_CHECKING:
    from trainway.client.runs import RunHandle
    from trainway.runs.record import Record


def show(run: RunHandle, record: Record) -> None:
    is_active = record.status in ("pending", "running")
    has_stopped = record.status in ("failed", "cancelled", "interrupted")
    has_trained = record.status == "succeeded" and bool(record.attempts or record.sweep)
    if (is_active or record.status == "interrupted") and st.button("Cancel"):
        with show_errors(), st.spinner("Cancelling"):
            run.cancel()
            st.rerun()
    if (
        has_stopped
        and not (record.parent or record.is_refused)
        and st.button("Resume", type="primary")
    ):
        with show_errors(), st.spinner("Resuming"):
            Client().deployments.resume(run.id)
            st.rerun()
    if st.button("Edit", help="Its name, tags and note"):
        _edit(run)
    if has_trained and st.button("Reproduce"):
        _reproduce(run)
    if not (is_active or record.parent):
        delete_button("run", run.id, "runs")


@st.dialog("Name, tags and note")
def _edit(run: RunHandle) -> None:
    record = run.record
    before = [f"{key}={value}" if value else key for key, value in record.all_tags.items()]
    with st.form("annotations", border=False):
        name = st.text_input("Name", record.title or "", placeholder=record.name)
        lines = st.text_area("Tags", "\n".join(before), placeholder="One KEY=VALUE on each line")
        note = st.text_area("Note", record.note)
        if not st.form_submit_button("Save", type="primary"):
            return
    pairs = (line.partition("=") for line in lines.splitlines() if line.strip())
    tags = {key.strip(): value.strip() for key, _, value in pairs}
    with show_errors():
        run.annotate(name.strip(), dict.fromkeys(record.all_tags) | tags, note)
        st.rerun()


@st.dialog("Reproduce this run?")
def _reproduce(run: RunHandle) -> None:
    st.write(
        "This trains again from the stored spec, data, code and environment, on the same target, "
        "and says whether the weights are the same. It registers no model."
    )
    if st.button("Train again", type="primary"):
        started = st.session_state.setdefault("run ids", {})  # so that a double click starts one
        with show_errors(), st.spinner("Starting"):
            if run.id not in started:
                started[run.id] = Client(quiet=True).reproduce(run, wait=False).id
            address.go("runs", run=started[run.id])
