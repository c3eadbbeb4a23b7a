"""The form that starts a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import streamlit as st
import yaml

import trainway
from app.web import address, common, errors, markup
from app.web.errors import MORE, Fields
from app.web.markup import text
from app.web.spec_form import choose_spec
from trainway.client.api import Client

if TYPE_CHECKING:
    from streamlit.delta_generator import DeltaGenerator

    from trainway.spec.issues import ValidationIssue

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


def _label_for(key: str) -> str:
    return key.rpartition(".")[2].replace("_", " ").capitalize()


def _rows(main_settings: Sequence[str], flow: str) -> list[dict[str, str]]:
    """List the form's fields, row by row, as labels by key."""

    def of_recipe(section: str) -> dict[str, str]:
        return {
            key: LABELS.get(key) or _label_for(key)
            for key in main_settings
            if key.startswith(section)
        }

    data = {"data.source": "Dataset"} | of_recipe("data.")
    if flow in OF_FLOW:
        return [data | {"compute.target": "Target"}, OF_FLOW[flow]]
    model = {"name": "Name"} | of_recipe("model.") | {"gate.min": "Score to pass"}
    return [row for row in (data, model, of_recipe("train."), SIZE) if row]


def show() -> None:
    st.header("Launch", anchor=False)
    form("train")


def form(flow: str) -> None:
    """Draw the form that starts a run of the flow, beside its command line and its job's files.

    The session keeps what is typed, so that Back returns to it.
    """
    client = Client()
    left, side = common.two_columns()
    with left:
        if not (spec := choose_spec(client, flow)):
            return
        usual = client.specs.values(spec)
        rows = _rows(client.specs.main_settings(usual["recipe"]), flow)
        labels = {key: label for row in rows for key, label in row.items()}
        chosen, places = _draw_fields(client, rows, usual, f"{flow} {spec}")
        more = st.text_area(
            MORE,
            placeholder=EXAMPLES[flow],
            height=80,
            key=f"more for {flow} {address.get('start')} {address.get('run')}",
            persist_state="session",
        )
        # A setting that is given here overrules its field, so its mistakes belong here too.
        beside_more = st.container()
        overruled = {line.partition("=")[0].strip() for line in more.splitlines()}
        places |= dict.fromkeys(overruled, beside_more)
        labels = {key: label for key, label in labels.items() if key not in overruled}
        overrides = client.specs.overrides(usual, chosen, more)
        # It is never disabled, or the click that leaves a corrected field would be lost.
        is_asked = st.button("Launch", type="primary")
        plan = _preview_or_show_issues(client, spec, overrides, flow, places, labels)
        if is_asked and plan:
            common.launch(flow, spec, overrides, labels)
        elif is_asked:
            st.toast("Nothing was launched. Correct the form first.")
    with side:
        st.markdown("**The same from a terminal**")
        st.code(client.specs.command(spec, overrides, flow), language=None, wrap_lines=True)
        warnings, files = plan or ([], {})
        for warning in warnings:
            st.warning(text(errors.reword(warning, labels)))
        for name, content in files.items():
            if not name.endswith(".json"):
                st.markdown(f"**{text(name)}**")
                markup.preformatted(content)


def _draw_fields(
    client: Client, rows: Sequence[Fields], usual: Mapping[str, str], form_key: str
) -> tuple[dict[str, str], dict[str, DeltaGenerator]]:
    """Draw the fields, and return each one's value and the place for its mistakes, by key."""
    newest_first = sorted(client.data.list(), key=lambda one: (one.name, -one.version))
    choices = {
        "data.source": [f"{one.name}:{one.version}" for one in newest_first],
        "compute.target": client.targets.names(),
        "sweep.search": ["tpe", "random", "grid"],
    }
    chosen, places = {}, {}
    for row in rows:
        for column, (key, label) in zip(st.columns(len(row)), row.items(), strict=True):
            value = usual.get(key, "")
            kept = common.kept(form_key, key, value)
            if key in choices:
                options = list(dict.fromkeys([value, *choices[key]]))
                chosen[key] = (
                    column.selectbox(label, options, accept_new_options=True, **kept) or ""
                )
            else:
                chosen[key] = column.text_input(label, value, **kept)
            places[key] = column.container()
    return chosen, places


def _preview_or_show_issues(
    client: Client,
    spec: str,
    overrides: list[str],
    flow: str,
    places: Mapping[str, DeltaGenerator],
    labels: Fields,
) -> tuple[list[str], dict[str, str]] | None:
    """Preview the run, and return the warnings and files to show.

    If the spec is refused, show each issue under the field that has its setting, or else here, and return None.
    """
    with errors.show_errors(labels):
        try:
            if flow == "train":
                plan = client.preview(spec, overrides)
                return plan.warnings, plan.files
            sweep = client.preview_study(flow, spec, overrides).spec["sweep"] or {}
            space = yaml.safe_dump(sweep.get("space"), default_flow_style=None)
            return [], {"Search space": space} if sweep.get("space") else {}
        except trainway.InvalidSpec as found:
            for issue in found.issues:
                _show_issue(issue, places.get(issue.key), labels)
    return None


def _show_issue(issue: ValidationIssue, place: DeltaGenerator | None, labels: Fields) -> None:
    if issue.key == "scale":  # The form starts without sizes, which is no mistake yet.
        st.info("Give two sizes or more, either as ranks or as nodes.")
    elif place and issue.key in labels:
        problem = errors.reword(issue.problem, labels)
        place.error(text(problem[:1].upper() + problem[1:]))
    else:
        # Under More settings, what is to be typed is a setting's key.
        (place or st).error(text(issue if place else errors.reword(str(issue), labels)))
