"""A run's logs, which can be searched, and follow their end."""

from __future__ import annotations

import re
from collections import deque
from typing import TYPE_CHECKING

import streamlit as st
from markupsafe import Markup

from app.web import address, markup

if TYPE_CHECKING:
    from trainway.client.runs import RunHandle
    from trainway.runs.record import Record

LINES_SHOWN, MAX_LINE = 500, 2000
PIPELINE, EVERYTHING = "pipeline", "all sources"
COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Tail:
    """The last lines of a run's logs that match a search. Each update reads only what is new."""

    def __init__(self, run: RunHandle, source: str, search: str) -> None:
        self.request, self.reader = (run.id, source, search), run.log_reader()
        self.lines: deque[str] = deque(maxlen=LINES_SHOWN)
        self.matches = 0
        self.sources = dict.fromkeys([EVERYTHING, PIPELINE])

    def update(self, is_finished: bool) -> None:
        _, source, search = self.request
        for line in self.reader.new_lines(is_finished):
            self.sources[line.source] = None
            if source in (line.source, EVERYTHING) and search.lower() in line.text.lower():
                self.matches += 1
                self.lines.append(
                    COLOUR_CODE.sub("", str(line) if source == EVERYTHING else line.text)
                )


def show(run: RunHandle, record: Record) -> None:
    request = run.id, address.get("source", EVERYTHING), address.get("find")
    if (tail := st.session_state.get("log")) is None or tail.request != request:
        tail = st.session_state["log"] = Tail(run, *request[1:])
    tail.update(record.status not in ("pending", "running", "interrupted"))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        address.choice("Source", "source", list(tail.sources), width=220)
        search = address.text_input("Find in the log", "find")
        follows = address.toggle("Follow the end", "follow", True)
        st.download_button("Download all", run.logs, f"{run.id}.log", on_click="ignore")
    found = f"{tail.matches:,} matching" if search else f"{tail.matches:,}"
    is_cut = tail.matches > len(tail.lines)
    st.caption(f"The last {len(tail.lines)} of {found} lines." if is_cut else f"Lines: {found}.")
    if tail.lines:
        with st.container(height=480, autoscroll=follows, border=False):
            markup.preformatted(markup.joined((_marked(line, search) for line in tail.lines), "\n"))


def _marked(line: str, search: str) -> Markup:
    if len(line) > MAX_LINE:
        line = f"{line[:MAX_LINE]}… (the download has {len(line) - MAX_LINE:,} more characters)"
    parts = re.split(f"({re.escape(search)})", line, flags=re.I) if search else [line or " "]
    return markup.joined(
        Markup("<mark>{}</mark>").format(p) if n % 2 else p for n, p in enumerate(parts)
    )
