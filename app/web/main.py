"""The web app: `python -m app.web.main HOST PORT`. Like the command line, it acts through `trainway.Client`."""

from __future__ import annotations

import gc
import sys
import threading
import time
from pathlib import Path

import streamlit as st
from streamlit.web.bootstrap import load_config_options

from app.web import compare, datasets, dialogs, launch, runs, schedules, studies, targets
from app.web.errors import show_errors
from app.web.models import page as models
from trainway.core.home import Home
from trainway.runtime import fast_start
from trainway.servers import guard, prefect_api

ICON = (
    "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'>"
    "<path fill='#0d9488' d='M1 1h14v4h-5v10H6V5H1z'/></svg>"
)
OPTIONS = {
    "browser.gatherUsageStats": False,
    "server.headless": True,
    "server.fileWatcherType": "none",
    "server.maxUploadSize": 1024,
    "server.enableCORS": False,  # its own check would ask the internet for this machine's address
    "server.enableXsrfProtection": False,  # the guard refuses other sites' pages instead
    "runner.fastReruns": False,  # a second click must not cut off what the first has begun
    "runner.postScriptGC": False,  # with MLflow and Prefect imported, that takes longer than a page
    "client.toolbarMode": "viewer",
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "theme.light.primaryColor": "#0f766e",
    "theme.dark.primaryColor": "#12a594",
    "theme.baseFontSize": 15,
}


PAGES = {
    "runs": ("Runs", runs.show),
    "launch": ("Launch", launch.show),
    "compare": ("Compare", compare.show),
    "sweeps": ("Sweeps", studies.sweeps),
    "scaling": ("Scaling", studies.scaling),
    "datasets": ("Datasets", datasets.show),
    "models": ("Models", models.show),
    "schedules": ("Schedules", schedules.show),
    "targets": ("Targets", targets.show),
}
COLLECT_SECONDS = 60
STATIC = Path(__file__).with_name("static")


def show() -> None:
    st.set_page_config("Trainway", ICON, layout="wide")
    pages = st.session_state["pages"] = {
        path: st.Page(function, title=title, url_path=path, default=path == "runs")
        for path, (title, function) in PAGES.items()
    }
    page = st.navigation(list(pages.values()), position="top")
    st.html(STATIC / "app.css")
    st.html(f"<script>{(STATIC / 'links.js').read_text()}</script>", unsafe_allow_javascript=True)
    with dialogs.closing_orphans(), show_errors():
        page.run()


def _collect_garbage() -> None:
    """Collect garbage every minute.

    Pages leave reference cycles behind, which the rare automatic collections never reach.
    """
    while True:
        time.sleep(COLLECT_SECONDS)
        gc.collect()


if __name__ == "__main__":
    fast_start.collect_rarely()
    threading.Thread(target=_collect_garbage, daemon=True).start()
    prefect_api.use_home_settings(Home.open())
    app = st.App(show)
    load_config_options(OPTIONS)
    guard.serve(app, sys.argv[1], sys.argv[2])
