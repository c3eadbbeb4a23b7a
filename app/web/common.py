"""What the pages share: starting a run once, warnings, progress, columns and uploads."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app.web import address, markup
from app.web.errors import Fields, show_errors
from app.web.markup import text
from trainway.client.api import Client

LOOPBACK = "127.0.0.1"
UPLOADS, USED = "uploads", "uploads used"
WARNINGS_SHOWN = 3
LEAST_COLUMN_PIXELS = 440


def launch(
    flow: str, spec: str, overrides: Sequence[str] = (), fields: Fields | None = None
) -> None:
    """Start a run and open it. A double click starts one, since its id is kept until it is shown."""
    client = Client()
    ids = st.session_state.setdefault("run ids", {})
    run_id = ids.setdefault(f"{flow} {spec} {overrides}", client.runs.new_id())
    with show_errors(fields), st.spinner("Starting"):
        address.go("runs", run=client.deployments.launch(flow, spec, list(overrides), run_id).id)


def forget_run_ids() -> None:
    st.session_state.pop("run ids", None)


def server(name: str) -> str | None:
    """Return a server's URL as this visitor reaches it."""
    url = Client().servers().get(name)
    visited = urlsplit(f"//{st.context.headers.get('host', LOOPBACK)}").hostname or LOOPBACK
    return url and url.replace(f"//{LOOPBACK}:", f"//{visited}:", 1).removesuffix("/api")


def warnings(texts: Sequence[str], doubts: Sequence[str] = ()) -> None:
    """Show warnings.

    `doubts`, such as leaks, all stand out. Of many other warnings, the rest are a click away.
    """
    if doubts:
        lines = "".join(f"\n- {text(doubt)}" for doubt in doubts)
        st.error(f"**Scores on this data may be too good.**{lines}", icon="⚠️")
    others = [one for one in texts if one not in doubts]
    if others:
        st.warning("\n".join(f"- {text(one)}" for one in others[:WARNINGS_SHOWN]))
    if rest := others[WARNINGS_SHOWN:]:
        with st.expander(f"{len(rest):,} more of {len(others):,} warnings"):
            markup.preformatted("\n".join(rest))


def without_command(verdict: str) -> str:
    """Leave the command out of a held version's verdict, since the app has a button for it."""
    return verdict.partition(" To approve it, run")[0]


def progress_bar(label: str, done: int, total: int | None, more: str = "") -> None:
    words = f"{label}: {done:,} of {total:,}{more}" if total else label
    st.progress(min(1.0, done / total) if total else 0.0, text(words))


def two_columns() -> tuple[DeltaGenerator, DeltaGenerator]:
    """Make two containers: side by side in a wide window, and one below the other in a narrow one."""
    grid = st.grid(2, min_column_width=LEAST_COLUMN_PIXELS, gap="large")
    return grid.container(), grid.container()


def kept(*name: object) -> dict[str, Any]:
    """Return the options with which a field keeps what is typed while the visitor is on other pages.

    Its `name` should hold its first value, so that a change of that shows.
    """
    return {"key": f"kept {name}", "persist_state": "session"}


def uploads(label: str, name: str, **options: Any) -> list[Path]:
    """Draw an uploader, and return where the home keeps its files.

    An uploader forgets them when its page is left, so the session remembers them until `forget_uploads`.
    """
    paths, key = st.session_state.setdefault(UPLOADS, {}), f"{name} {st.session_state.get(USED, 0)}"

    def keep() -> None:
        given = st.session_state[key] or []
        files = given if isinstance(given, list) else [given]
        with show_errors():
            paths[name] = [Client().data.keep_upload(one.name, one.getvalue()) for one in files]

    if not st.file_uploader(label, key=key, on_change=keep, **options) and paths.get(name):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption(text(f"This uses your upload {', '.join(one.name for one in paths[name])}."))
            st.button("Leave it out", f"leave out {name}", on_click=paths.pop, args=(name, None))
    return paths.get(name, [])


def forget_uploads(name: str) -> None:
    """Empty an uploader. An upload that stayed in its form would win over a path that is typed later."""
    st.session_state[USED] = st.session_state.get(USED, 0) + 1
    st.session_state[UPLOADS].pop(name, None)
