"""The list of runs, or with `?run=ID` one of them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import streamlit as st
from markupsafe import Markup

from app.web import address, attention, dialogs, markup
from app.web.common import forget_run_ids, launch
from app.web.errors import show_errors
from app.web.run import page as run_page
from trainway.client.api import Client
from trainway.core.formatting import counted, duration, tags_text, when

if TYPE_CHECKING:
    from trainway.runs.search import RunRow

USUAL_COLUMNS = ("name", "status", "score", "model", "dataset", "tags", "started", "seconds")
STATUSES = ("pending", "running", "succeeded", "failed", "cancelled", "interrupted", "skipped")
TITLES = {"seconds": "Time"}
# Between refreshes. While nothing is active, it only looks out for runs that others start.
ACTIVE_SECONDS, IDLE_SECONDS = 3, 15
EVERYONES_SHOWN, MOST_SHOWN = 100, 10**6
SEARCH_SECONDS = 60  # for which a search of everyone's runs is not repeated


class _Found(NamedTuple):
    """The result of a visitor's last search of everyone's runs."""

    asked: object
    at: float
    rows: Sequence[RunRow]
    columns: Sequence[str]


def show() -> None:
    client = Client()
    if run_id := address.get("run"):
        forget_run_ids()
        with show_errors():
            run_page.show(client.runs.linked(run_id))
            return
        markup.show(markup.link("All runs", address.of("runs")))
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.header("Runs", anchor=False)
        everyone = address.toggle(
            "Everyone's",
            "everyone",
            help="Also the runs that MLflow has of colleagues and other tools.",
        )
    attention.show(client, everyone)
    if everyone:
        _everyones(client)
        return
    everything = client.runs.search()
    state = _state_of(everything)
    if everything:
        text, statuses, columns = _filters(client.runs.columns(), USUAL_COLUMNS)
    else:
        _welcome()

    just_read = [everything]  # Each reading looks at every run's file, so the first is used twice.

    @st.fragment(run_every=ACTIVE_SECONDS if state == "active" else IDLE_SECONDS)
    def live() -> None:
        everything = just_read.pop() if just_read else client.runs.search()
        if _state_of(everything) != state:
            dialogs.redraw_unless_open()
        if everything:
            with show_errors():
                sort = address.get("sort", "-started")
                found = everything
                if text or statuses or sort != "-started":
                    found = client.runs.search(text, status=statuses, sort=sort)
                _table(found, f"{len(found):,} of {len(everything):,} runs", columns, sort)

    live()


def _everyones(client: Client) -> None:
    """List the runs of all homes and tools. Only the plain list refreshes, as a search may read all."""
    above, text, sort = st.container(), address.get("search"), address.get("sort", "-started")
    statuses = [one for one in address.get_all("status") if one in STATUSES]
    limit = int(address.number("limit", EVERYONES_SHOWN, 1, MOST_SHOWN))

    is_plain = not (text or statuses or sort != "-started" or limit > EVERYONES_SHOWN)

    def search() -> Sequence[RunRow] | None:
        """Search, unless that was just done: each tick and each turn of a page comes here."""
        asked, last = (text, statuses, sort, limit), st.session_state.get("everyone's runs")
        lifetime = ACTIVE_SECONDS if is_plain else SEARCH_SECONDS
        if last and last.asked == asked and time.monotonic() - last.at < lifetime:
            return last.rows
        with show_errors(), st.spinner("Reading MLflow"):
            rows = client.runs.search(
                text, status=statuses, sort=sort, everyone=True, limit=limit + 1
            )
            found = _Found(asked, time.monotonic(), rows, client.runs.columns())
            st.session_state["everyone's runs"] = found
            return rows
        return None

    just_read, last = [search()], st.session_state.get("everyone's runs")
    with above:
        offered = last.columns if last else client.runs.columns()
        columns = _filters(offered, ("user", *USUAL_COLUMNS))[2]

    @st.fragment(run_every=IDLE_SECONDS if is_plain else None)
    def live() -> None:
        if (found := just_read.pop() if just_read else search()) is None:
            return
        count: object = counted(len(found), "run")
        if len(found) > limit:
            more = markup.link("Show more", address.here(limit=limit * 5))
            count = markup.joined([f"The first {limit:,} runs.", more], " ")
        _table(found[:limit], count, columns, sort)

    live()


def _state_of(runs: Sequence[RunRow]) -> str:
    is_active = any(run["status"] in ("pending", "running") for run in runs)
    return "active" if is_active else "idle" if runs else "empty"


def _filters(known: Sequence[str], usual: Sequence[str]) -> tuple[str, list[str], list[str]]:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        text = address.text_input(
            "Search",
            "search",
            placeholder="Words, or conditions like accuracy>0.9",
            help="Words are looked for in the id, name, status, date, tags, note, dataset and model. "
            "A condition takes any column, like dataset=digits, train.lr=0.01 or started>2026-03-01.",
        )
        statuses = address.multiselect("Status", "status", STATUSES, placeholder="Any", width=240)
        with st.popover("Columns"):
            offered = [name for name in known if name != "run"]
            label = "Facts, metrics, tags and settings"
            columns = address.multiselect(label, "column", offered, usual, width=420)
    return text, statuses, columns


def _table(found: Sequence[RunRow], count: object, columns: list[str], sort: str) -> None:
    ticked = address.get_all("tick")
    compare = markup.muted("Tick two or more to compare them. Click a heading to sort.")
    if len(ticked) > 1:
        compare = markup.link(
            f"Compare the {len(ticked)} ticked runs", address.of("compare", run=ticked)
        )
    untick = ticked and markup.link("Untick all", address.here(tick=None))
    markup.show(markup.row(count, compare, untick))
    if not found:
        st.caption("No run matches.")
        return
    names = ["run", *columns]
    rows = (
        [_tick(run, ticked), *(_cell(run, name) for name in names)]
        for run in markup.paged(found, "")
    )
    markup.table(["", *(_heading(name, sort) for name in names)], rows)
    plain = [[when(run[n]) if n == "started" else run[n] for n in names] for run in found]
    markup.download(names, plain, "runs")


def _heading(name: str, sort: str) -> Markup:
    """Build a column's heading, which sorts by it.

    A first click puts the largest or newest first, and a second turns that round.
    """
    title = TITLES.get(name, name.removeprefix("metrics.") if "." in name else name.title())
    arrow = {name: " ↑", f"-{name}": " ↓"}.get(sort, "")
    order = name if sort == f"-{name}" else f"-{name}"
    return markup.link(title + arrow, address.here(sort=order, page=None))


def _tick(run: RunRow, ticked: list[str]) -> Markup:
    others = [one for one in ticked if one != run.id]
    to = address.here(tick=others if run.id in ticked else [*others, run.id])
    return Markup(
        '<a class="tick" role="checkbox" aria-checked="{}" aria-label="Tick {}" href="{}" data-tick="{}"></a>'
    ).format(str(run.id in ticked).lower(), run.id, to, run.id)


def _cell(run: RunRow, name: str) -> object:
    value = run[name]
    match name:
        case "run":
            return markup.run_link(value)
        case "status":
            return markup.badge("waiting" if run.is_waiting else value)
        case "score":
            return _score(run)
        case "model" if value:
            return markup.model_link(value)
        case "dataset" if value and not run.is_read_only:  # Each home has its own datasets.
            return markup.dataset_link(value)
        case "tags":
            return tags_text(value)
        case "started":
            return when(value)
        case "seconds":
            return duration(value)
    return f"{value:.4f}" if name.startswith("metrics.") and value and abs(value) > 0.001 else value


def _score(run: RunRow) -> Markup | None:
    if run["score"] is None:
        is_unscored = run["model"] and run["status"] == "succeeded" and run["flow"] != "predict"
        return markup.badge("never scored", "orange") if is_unscored else None
    doubt = markup.badge("may be too good", "red") if run.is_doubted else None
    return markup.joined([f"{run['score']:.4f}", markup.muted(run.metric), doubt], " ")


def _welcome() -> None:
    with st.container(border=True):
        st.subheader("Nothing has run here yet", anchor=False)
        st.write(
            "The demo learns to read handwritten digits in about a minute, and needs no download."
        )
        if st.button("Run the demo", type="primary"):
            launch("train", "digits")
        markup.show(markup.link("Or train on your own data", address.of("launch", start="My data")))
