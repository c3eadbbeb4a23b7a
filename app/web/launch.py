"""The form that starts a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import streamlit as st
import yaml

import trainway
from app.web import common, markup
from app.web.markup import text
from app.web.spec_form import choose_spec
from trainway.client.api import Client
from trainway.core.errors import BadInput

MORE = "more"
LABELS = {
    "data.label": "Label column",
    "model.name": "Model",
    "train.epochs": "Epochs",
    "train.batch_size": "Batch size",
    "train.lr": "Learning rate",
}
SIZE = {
    "compute.target": "Target",
    "compute.nodes": "Nodes",
    "compute.processes_per_node": "Ranks per node",
}


OF_FLOW = {
    "sweep": {
        "sweep.search": "Search",
        "sweep.trials": "Trials",
        "sweep.parallel": "At once",
        "sweep.time_limit": "Time limit",
    },
    "scale": {"scale.ranks": "Ranks, like 1,2,4", "scale.nodes": "Or nodes", "scale.goal": "Goal"},
}
EXAMPLES = {
    "train": "One KEY=VALUE on each line, like train.seed=1",
    "sweep": "sweep.space.train.lr={min: 1e-4, max: 0.1, log: true}\nsweep.space.train.batch_size=[32, 64]",
    "scale": "One KEY=VALUE on each line, like scale.steps=500",
}


def _rows(main_settings: Sequence[str], flow: str) -> list[dict[str, str]]:
    """List the form's fields, row by row, as labels by key."""

    def of_recipe(section: str) -> dict[str, str]:
        return {key: LABELS.get(key, key) for key in main_settings if key.startswith(section)}

    data = {"data.source": "Dataset"} | of_recipe("data.")
    if flow in OF_FLOW:
        return [data | {"compute.target": "Target"}, OF_FLOW[flow]]
    model = {"name": "Name"} | of_recipe("model.") | {"gate.min": "Score to pass"}
    return [row for row in (data, model, of_recipe("train."), SIZE) if row]


def show() -> None:
    st.header("Launch", anchor=False)
    form("train")


def form(flow: str) -> None:
    """Draw the form that starts a run of the flow, beside its command line and its job's files."""
    client = Client()
    fields, side = common.two_columns()
    with fields:
        if not (spec := choose_spec(client, flow)):
            return
        usual = client.specs.values(spec)
        newest_first = sorted(client.data.list(), key=lambda one: (one.name, -one.version))
        versions = [f"{one.name}:{one.version}" for one in newest_first]
        choices = {"data.source": versions, "compute.target": client.targets.names()}
        choices["sweep.search"] = ["tpe", "random", "grid"]
        chosen, beside = {}, {}
        for row in _rows(client.specs.main_settings(usual["recipe"]), flow):
            for column, (key, label) in zip(st.columns(len(row)), row.items(), strict=True):
                value, name = usual.get(key, ""), f"{key} of {spec}"
                if key in choices:
                    options = list(dict.fromkeys([value, *choices[key]]))
                    chosen[key] = (
                        column.selectbox(label, options, key=name, accept_new_options=True) or ""
                    )
                else:
                    chosen[key] = column.text_input(label, value, key=name)
                beside[key] = column.container()
        more = st.text_area("More settings", placeholder=EXAMPLES[flow], height=80)
        beside[MORE] = st.container()
        overrides = client.specs.overrides(usual, chosen, more)
        plan = _preview_or_show_issues(client, spec, overrides, beside, flow)
        if st.button("Launch", type="primary", disabled=not plan):
            common.launch(flow, spec, overrides)
    with side:
        st.markdown("**The same from a terminal**")
        st.code(client.specs.command(spec, overrides, flow), language=None, wrap_lines=True)
        warnings, files = plan or ([], {})
        for warning in warnings:
            st.warning(text(warning))
        for name, content in files.items():
            if not name.endswith(".json"):
                st.markdown(f"**{text(name)}**")
                markup.preformatted(content)


def _preview_or_show_issues(
    client: Client, spec: str, overrides: list[str], beside: dict[str, Any], flow: str
) -> tuple[list[str], dict[str, str]] | None:
    """Preview the run, and return the warnings and files to show.

    If the spec is refused, show each issue beside its field and return None.
    """
    try:
        if flow == "train":
            plan = client.preview(spec, overrides)
            return plan.warnings, plan.files
        space = (client.preview_study(flow, spec, overrides).spec["sweep"] or {}).get("space")
        return [], {"Search space": yaml.safe_dump(space, default_flow_style=None)} if space else {}
    except trainway.InvalidSpec as found:
        for issue in found.issues:
            if issue.key == "scale":  # The form starts without sizes, which is no mistake yet.
                beside[MORE].info("Give two sizes or more, either as ranks or as nodes.")
                continue
            words = issue.problem[:1].upper() + issue.problem[1:] if issue.key in beside else issue
            beside.get(issue.key, beside[MORE]).error(text(words))
    except BadInput as error:
        beside[MORE].error(text(error))
    return None
