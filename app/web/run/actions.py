"""What can be done to a run: cancel, resume, name, reproduce and delete."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import streamlit as st

from app.web import address, dialogs
from app.web.errors import show_errors
from trainway.client.api import Client

if TYPE_CHECKING:
    from trainway.client.runs import RunHandle
    from trainway.runs.record import Record


def show(run: RunHandle, record: Record) -> None:
    is_active = record.status in ("pending", "running")
    has_stopped = record.status in ("failed", "cancelled", "interrupted")
    has_trained = record.status == "succeeded" and bool(record.attempts or record.sweep)
    if is_active or record.status == "interrupted":
        dialogs.confirm(
            "Cancel",
            "Cancel this run?",
            "Its job is stopped. Resuming goes on from its last checkpoint, if it has one.",
            "Cancel the run",
            lambda _: run.cancel(),
            key=f"cancel {run.id}",
        )
    if (
        has_stopped
        and not (record.parent or record.is_refused)
        and st.button("Resume", type="primary")
    ):
        with show_errors(), st.spinner("Resuming"):
            Client().deployments.resume(run.id)
            st.rerun()
    dialogs.button("Edit", "Name, tags and note", partial(_edit, run), f"edit {run.id}")
    if has_trained:
        dialogs.confirm(
            "Reproduce",
            "Reproduce this run?",
            "This trains again from the stored spec, data, code and environment, on the same "
            "target, and says whether the weights are the same. It registers no model.",
            "Train again",
            lambda _: _reproduce(run),
            key=f"reproduce {run.id}",
        )
    if not (is_active or record.parent):
        dialogs.delete_button("run", run.id, "runs")


def _edit(run: RunHandle) -> None:
    record = run.record
    before = [f"{key}={value}" if value else key for key, value in record.all_tags.items()]
    with st.form("annotations", border=False):
        name = st.text_input(
            "Name", record.title or "", key=f"name of {run.id}", placeholder=record.name
        )
        lines = st.text_area(
            "Tags",
            "\n".join(before),
            key=f"tags of {run.id}",
            placeholder="One KEY=VALUE on each line",
        )
        note = st.text_area("Note", record.note, key=f"note of {run.id}")
        if not st.form_submit_button("Save", type="primary"):
            return
    pairs = (line.partition("=") for line in lines.splitlines() if line.strip())
    tags = {key.strip(): value.strip() for key, _, value in pairs}
    with show_errors():
        run.annotate(name.strip(), dict.fromkeys(record.all_tags) | tags, note)
        dialogs.close()


def _reproduce(run: RunHandle) -> None:
    started = st.session_state.setdefault("run ids", {})  # so that a double click starts one
    if run.id not in started:
        started[run.id] = Client(quiet=True).reproduce(run, wait=False).id
    address.go("runs", run=started[run.id])
