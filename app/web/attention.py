"""The top of the first page: the versions and runs that need a person."""

from __future__ import annotations

from typing import TYPE_CHECKING

import streamlit as st
from markupsafe import Markup

from app.web import address, dialogs, markup
from app.web.errors import show_errors
from app.web.markup import badge, box, muted
from app.web.models import decisions
from trainway.client.api import Client
from trainway.core.formatting import counted, when

if TYPE_CHECKING:
    from trainway.client.attention import HeldVersion, StuckRun
    from trainway.models.descriptions import Evidence

REFRESH_SECONDS = 10
VERSIONS_PER_PAGE, RUNS_PER_PAGE = 3, 5
MAX_CAUSE = 300  # characters; the run's page has the rest


def show(client: Client, everyone: bool) -> None:
    """Draw what needs a person, if anything does. With `everyone`, colleagues' versions count too."""

    @st.fragment(run_every=REFRESH_SECONDS)
    def live() -> None:
        held: list[HeldVersion] = []
        with show_errors():
            held = client.attention.held_versions(everyone)
        stuck = client.attention.stuck_runs()
        if not (held or stuck):
            return
        with st.expander("Needs your attention", expanded=True, key="attention"):
            if held:
                st.markdown(f"**{counted(len(held), 'version')} held for approval**")
            for version in markup.paged(held, "held", VERSIONS_PER_PAGE):
                _held(client, version)
            if stuck:
                st.markdown(f"**{counted(len(stuck), 'run')} failed or waiting**")
                markup.show(markup.joined(map(_stuck, markup.paged(stuck, "stuck", RUNS_PER_PAGE))))

    with st.container():  # so that the list keeps its place among the page's parts
        live()


def _held(client: Client, version: HeldVersion) -> None:
    info, run_id = version.info, version.info["run_id"]
    with st.container(
        border=True, horizontal=True, wrap=False, key=f"held-{version.model}-{info['version']}"
    ):
        scores = (
            info["metrics"]
            and run_id
            and markup.link(
                "Its samples and slices", address.of("runs", run=run_id, tab="Evaluation")
            )
        )
        about = muted(" · ".join(filter(None, [info["user"], when(info["created"])])))
        heading = markup.row(markup.model_link(version.reference), about, scores)
        grounds = version.grounds[:1].upper() + version.grounds[1:]
        markup.show(
            markup.joined([heading, _figures(info["evidence"] or {}), box("lines", grounds)])
        )
        decisions.approve_button(client, version.model, info)
        owner = client.models.colleague_of(version.reference)
        dialogs.delete_button("model", version.reference, "runs", owner)


def _figures(evidence: Evidence) -> Markup:
    """Build a row of the scores that a verdict rests on."""
    gate, champion = evidence.get("gate") or {}, evidence.get("champion") or {}
    baseline = gate.get("baseline") or {}
    figures = {gate.get("metric", "score"): gate.get("score")}
    if champion.get("own_score") is not None:
        figures["on the samples that neither has seen"] = champion["own_score"]
    figures[f"champion, version {champion.get('version')}"] = champion.get("score")
    if isinstance(score := baseline.get("score"), float):
        figures[f"baseline {baseline['metric']}"] = score
    known = {name: value for name, value in figures.items() if value is not None}
    return markup.row(*(markup.joined([muted(name), f"{v:.4f}"], " ") for name, v in known.items()))


def _stuck(run: StuckRun) -> Markup:
    cause = run.cause if len(run.cause) <= MAX_CAUSE else f"{run.cause[:MAX_CAUSE]}…"
    name = markup.run_link(run.run_id, run.name)
    return box("stuck", markup.row(badge(run.state), name, muted(when(run.created)), cause))
