"""A version's lineage as a graph: its datasets and parents, and the versions that build on it."""

from __future__ import annotations

import json

import streamlit as st

from app.web import address
from trainway.client.api import Client

GRAPH = """digraph {{
rankdir=LR; bgcolor=transparent; edge [color=gray];
node [fontname=Helvetica, fontsize=11, color=gray, shape=box, style="rounded"];
{}
}}"""


def show(client: Client, reference: str) -> None:
    edges, is_whole = client.models.lineage(reference)
    nodes = {reference: 'penwidth=2.5, color="#0d9488"'}
    for edge in edges:
        if edge.is_dataset:
            nodes[edge.source] = "shape=cylinder, style=solid"
            if client.runs.exists(edge.run_id or "none"):  # Each home has its own datasets.
                nodes[edge.source] += f", {_link('datasets', dataset=edge.source)}"
        for model in (edge.made,) if edge.is_dataset else (edge.source, edge.made):
            name, _, version = model.partition("/")
            nodes.setdefault(model, _link("models", model=name, version=version, tab="Lineage"))
    lines = [f"{json.dumps(name)} [{look}];" for name, look in nodes.items()]
    lines += [f"{json.dumps(edge.source)} -> {json.dumps(edge.made)};" for edge in edges]
    st.graphviz_chart(GRAPH.format("\n".join(lines)), alt=f"The lineage of {reference}")
    more = "" if is_whole else " Only its nearest relatives are drawn."
    st.caption(
        "Each arrow leads from a dataset or a model to a version that was made from it. "
        f"Click one to open it.{more}"
    )


def _link(page: str, **query: str) -> str:
    return f"URL={json.dumps(address.of(page, **query))}"
