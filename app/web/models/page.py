"""Registered models: their versions, and one version's card."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import streamlit as st

from app.web import address, common, dialogs, markup
from app.web.markup import text
from app.web.models import audit, decisions, lineage, production, try_model
from app.web.models.chosen import ChosenVersion
from trainway.client.api import Client
from trainway.core.formatting import when
from trainway.runs.result_tables import class_table, slice_table

if TYPE_CHECKING:
    from trainway.models.descriptions import ModelInfo, VersionInfo
    from trainway.pipeline.model_card import ModelCard

SIDE_BY_SIDE, MAX_SIDE_BY_SIDE = 3, 8


def show() -> None:
    client = Client()
    st.header("Models", anchor=False)
    if not (names := client.models.names()):
        st.caption("No model is registered yet. Each run that trains to the end registers one.")
        markup.show(markup.link("Launch a run", address.of("launch")))
        return
    if not (chosen := _choose(client, names)):
        return
    model, version = chosen
    card = client.models.card(f"{model['name']}/{version['version']}")
    champion = f"The champion is **version {model['champion']}**."
    st.markdown(champion if model["champion"] else "There is no champion.")
    if not card.is_scored:
        st.error("**This model was never scored**, so nothing shows that it works.", icon="⚠️")
    common.warnings([], card.doubts)
    parts = {"Card": partial(_card, card, version), "Versions": partial(_versions, client, model)}
    parts["Lineage"] = partial(lineage.show, client, card.model)
    if version["lineage"]["recipe"]:  # Otherwise another tool has registered it.
        tools = {"Try it": try_model.show, "Label audit": audit.show, "Drift": production.drift}
        tools |= {"Export": production.export, "Serve": production.serve}
        subject = f"{card.model} of {version['created']}"
        shown = ChosenVersion(
            card.model, subject, version["run_id"] or "", list(version["exports"])
        )
        parts |= {name: partial(part, client, shown) for name, part in tools.items()}
    address.tabs(parts)


def _choose(client: Client, names: list[str]) -> tuple[ModelInfo, VersionInfo] | None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = address.existing("Model", "model", names, names[0], resets=["version", "beside"])
        if name:
            model = client.models.get(name)
            versions = {str(one["version"]): one for one in model["versions"][::-1]}
            if not versions:
                dialogs.delete_button("model", name, "models")
                st.caption("It has no versions.")
                return None
            usual = str(model["champion"] or next(iter(versions)))
            if number := address.existing("Version", "version", list(versions), usual, width=140):
                decisions.show(client, model, versions[number])
                owner = client.models.colleague_of(f"{name}/{number}")
                dialogs.delete_button("model", f"{name}/{number}", "models", owner)
                return model, versions[number]
    asked = f"{name}/{address.get('version')}" if name else address.get("model")
    markup.warn_of_missing(f"model {asked}")
    return None


def _card(card: ModelCard, version: VersionInfo) -> None:
    # The first warning of an unscored model says so, which the page shows already.
    warnings = card.warnings if card.is_scored else card.warnings[1:]
    common.warnings([one for one in warnings if one not in card.doubts])
    is_good = card.is_champion and card.is_scored and not (card.doubts or card.warnings)
    (st.success if is_good else st.info)(text(common.without_command(card.verdict)))
    if card.scores:
        markup.scores(
            {name.replace("_", " "): f"{value:.4f}" for name, value in card.scores.items()}
        )
        about = f"Scored on {card.scored_on}. " if card.scored_on else ""
        st.caption(text(about + (f"Baseline: {card.baseline}." if card.baseline else "")))
    left, right = common.two_columns()
    with left:
        st.subheader("Data and lineage", anchor=False)
        facts: dict[str, object] = {**card.data, **card.lineage}
        facts |= {
            key: card.lineage[key][:16]
            for key in ("Data", "Code", "Environment", "Weights")
            if key in card.lineage
        }
        if dataset := version["dataset"]:
            facts["Dataset"] = _dataset_of(version, dataset)
        if run := version["run_id"]:
            facts["Run"] = markup.run_link(run)
        for title, related in (("Parents", card.parents), ("Children", card.children)):
            if related:
                facts[title] = markup.joined(map(markup.model_link, related), ", ")
        evidence = version["evidence"] or {}
        # The present verdict on a version that was held has its grounds.
        if not evidence.get("awaits_approval") and evidence.get("reason") != card.verdict:
            facts["When registered"] = evidence.get("reason")
        markup.facts(facts)
    with right:
        if card.slices:
            st.subheader("Scores by slice", anchor=False)
            markup.long_table(*slice_table(card.slices), "slices")
        if card.per_class:
            st.subheader("Scores by class", anchor=False)
            markup.long_table(*class_table(card.per_class), "classes")
        if card.evaluations:
            st.subheader("Scores on other data", anchor=False)
            markup.long_table(*card.evaluation_table(), "evaluations")
        st.subheader("Loading it", anchor=False)
        markup.preformatted(card.loading)
        st.download_button("Download the card", card.markdown(), "model-card.md", on_click="ignore")


def _dataset_of(version: VersionInfo, dataset: str) -> object:
    """Link to a version's dataset, unless that is another home's, whose names mean nothing here."""
    is_here = Client().runs.exists(version["run_id"] or "none")
    return markup.dataset_link(dataset) if is_here else dataset


def _state(version: VersionInfo) -> object:
    if version["champion"]:
        return markup.badge("champion")
    return markup.badge("waiting") if version["awaits_approval"] else None


def _versions(client: Client, model: ModelInfo) -> None:
    name, versions = model["name"], {str(one["version"]): one for one in model["versions"][::-1]}
    rows = [
        (
            markup.model_link(f"{name}/{number}"),
            _state(one),
            one["user"],
            when(one["created"]),
            one["dataset"] and _dataset_of(one, one["dataset"]),
            common.without_command(one["verdict"] or ""),
        )
        for number, one in versions.items()
    ]
    markup.long_table(
        ["Version", "State", "User", "Registered", "Dataset", "Verdict"], rows, "versions"
    )
    st.subheader("Side by side", anchor=False)
    usual = list(dict.fromkeys(filter(None, [str(model["champion"] or ""), *versions])))[
        :SIDE_BY_SIDE
    ]
    chosen = address.multiselect(
        "Versions", "beside", list(versions), usual, max_selections=MAX_SIDE_BY_SIDE
    )
    cards = [client.models.card(f"{name}/{number}") for number in chosen]
    columns = [_figures(card) for card in cards]
    keys = {key: None for column in columns for key in column}
    if cards:
        rows_beside = [[key, *(column.get(key) for column in columns)] for key in keys]
        markup.long_table(["Figure", *(card.model for card in cards)], rows_beside, "beside")
    runs = [run for number in chosen if (run := versions[number]["run_id"])]
    if len(runs) > 1:
        markup.show(markup.link("Compare their runs", address.of("compare", run=runs)))


def _figures(card: ModelCard) -> dict[str, str]:
    figures = {"Dataset": card.data.get("Dataset", ""), "Scored on": card.scored_on}
    figures["Warnings"] = str(len(card.warnings))
    figures |= {name.replace("_", " "): f"{value:.4f}" for name, value in card.scores.items()}
    return figures | {
        f"Recall of {name}": f"{row['recall']:.4f}" for name, row in card.per_class.items()
    }
