"""The pages that start and list sweeps and scaling studies."""

from __future__ import annotations

import streamlit as st

from app.web import launch, markup
from trainway.client.api import Client
from trainway.core.formatting import when

PER_PAGE = 5


def sweeps() -> None:
    st.header("Sweeps", anchor=False)
    st.caption("A sweep trains with many settings, and registers the best model.")
    _earlier("sweep")
    launch.form("sweep")


def scaling() -> None:
    st.header("Scaling", anchor=False)
    st.caption(
        "A scaling study times a short run at each size, to find how many ranks or nodes pay."
    )
    _earlier("scale")
    launch.form("scale")


def _earlier(flow: str) -> None:
    if runs := Client().runs.search(where=[f"flow={flow}"]):
        rows = (
            (
                markup.run_link(run.id),
                run["name"],
                markup.badge(run["status"]),
                when(run["started"]),
            )
            for run in markup.paged(runs, "", PER_PAGE)
        )
        markup.table(["Run", "Name", "Status", "Started"], rows)
