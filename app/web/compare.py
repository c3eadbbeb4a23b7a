"""The page that shows several runs side by side."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import streamlit as st
from markupsafe import Markup

from app.web import address, curves, markup, samples
from app.web.markup import text
from app.web.run.classes import label_of, prediction_of
from trainway.client.api import Client
from trainway.core.errors import BadInput
from trainway.core.formatting import value_text

if TYPE_CHECKING:
    from trainway.client.runs import RunHandle
    from trainway.evaluation.rows import Row
    from trainway.pipeline.compare_runs import RunComparison
    from trainway.runs.curves import Curve
    from trainway.runs.search import RunRow

MAX_COMPARED = 8
DIFF_LINES = {"+": Markup("<ins>{}</ins>"), "-": Markup("<del>{}</del>")}


def show() -> None:
    client = Client()
    st.header("Compare", anchor=False)
    rows = client.runs.search(trials=True)
    names = {row.id: f"{row['name']} {row.id}" for row in rows}
    others = _runs_of_other_homes(client, [id for id in address.get_all("run") if id not in names])
    names |= {
        id: f"{run.record.user}: {run.record.title or run.record.name} {id}"
        for id, run in others.items()
    }
    for missing in (id for id in address.get_all("run")[:MAX_COMPARED] if id not in names):
        markup.warn_of_missing(f"run {missing}")
    if len(names) < 2:
        st.caption("Once there are two runs, this page shows how they differ.")
        markup.show(markup.link("Launch a run", address.of("launch")))
        return
    if len(set(address.get_all("run"))) > MAX_COMPARED:
        st.warning(
            f"At most {MAX_COMPARED} runs are compared at once, so these are the first of them."
        )
    ids = address.multiselect(
        "Runs",
        "run",
        list(names),
        _usual_pair(rows),
        format_func=names.__getitem__,
        max_selections=MAX_COMPARED,
    )
    if len(ids) < 2:
        st.caption("Choose at least two runs. Typing in the box searches all of them.")
        return
    runs = [others.get(id) or client.runs.get(id) for id in ids]
    comparison = client.runs.compare(runs)
    short = _short_names(ids, [names[id].rpartition(" ")[0] for id in ids])
    parts = {"Settings and scores": _overview, "Curves": _curves, "Code and environment": _code}
    parts["Samples"] = _samples
    address.tabs({name: partial(part, comparison, runs, short) for name, part in parts.items()})


def _runs_of_other_homes(client: Client, ids: list[str]) -> dict[str, RunHandle]:
    found = {}
    for id in ids[:MAX_COMPARED]:
        with suppress(BadInput):  # It has been deleted since the link was made.
            found[id] = client.runs.linked(id)
    return found


def _usual_pair(rows: Sequence[RunRow]) -> list[str]:
    """Choose the newest training, and the one before it of the same model, or else of any."""
    trained = [row for row in rows if row["model"] and row["flow"] in ("train", "retrain")]
    if len(trained) < 2:
        return [row.id for row in trained]
    newest, *earlier = trained
    model = str(newest["model"]).rpartition("/")[0]
    same = (row for row in earlier if str(row["model"]).rpartition("/")[0] == model)
    return [newest.id, next(same, earlier[0]).id]


def _short_names(ids: list[str], names: list[str]) -> list[str]:
    short = [f"{name[:24]} {id[16:] or id}" for id, name in zip(ids, names, strict=True)]
    return short if len(set(short)) == len(short) else ids


def _side_by_side(
    title: str, values: dict[str, list[Any]], runs: Sequence[RunHandle], names: list[str]
) -> None:
    heads = (markup.run_link(run.id, name) for run, name in zip(runs, names, strict=True))
    markup.table([title, *heads], ([key, *row] for key, row in values.items()))


def _overview(comparison: RunComparison, runs: Sequence[RunHandle], names: list[str]) -> None:
    st.subheader("Settings that differ", anchor=False)
    if differing := comparison.settings():
        written = {key: list(map(value_text, row)) for key, row in differing.items()}
        _side_by_side("Setting", written, runs, names)
    else:
        st.caption("These runs have the same settings and data.")
    if scores := comparison.scores():
        st.subheader("Scores", anchor=False)
        written = {
            key: ["" if v is None else f"{v:.4f}" for v in row] for key, row in scores.items()
        }
        _side_by_side("Metric", written, runs, names)
        if any(run.record.parent for run in runs):
            st.caption("A sweep ranks its trials by one score, and evaluates only the best.")
        scored_on = {
            dataset
            for n, dataset in enumerate(comparison.datasets())
            if any(row[n] is not None for row in scores.values())
        }
        if len(scored_on) > 1:
            st.warning("These runs were scored on different versions of the data.")
    for run, name in zip(runs, names, strict=True):
        record = run.record
        if (
            record.is_from_trainway
            and record.model
            and (record.gate is None or record.gate.score is None)
        ):
            st.error(text(f"The model of {name} was never scored."), icon="⚠️")
        for doubt in record.all_doubts:
            st.error(text(f"The scores of {name} may be too good. {doubt}"), icon="⚠️")


def _curves(comparison: RunComparison, runs: Sequence[RunHandle], names: list[str]) -> None:
    overlaid: dict[str, dict[str, Curve]] = {}
    for run, name in zip(runs, names, strict=True):
        for chart in curves.by_measure(run.curves()).values():
            for metric, curve in chart.items():
                overlaid.setdefault(metric, {})[name] = curve
    curves.show(overlaid, names=names)


def _pair(names: list[str]) -> tuple[int, int]:
    """Let the visitor choose two of the runs, since code and samples are compared in pairs."""
    if len(names) == 2:
        return 0, 1
    with st.container(horizontal=True):
        first = address.choice("This run", "first", names)
        second = address.choice(
            "Against this one", "second", [one for one in names if one != first]
        )
    return names.index(first), names.index(second)


def _code(comparison: RunComparison, runs: Sequence[RunHandle], names: list[str]) -> None:
    st.subheader("Environment", anchor=False)
    if differing := comparison.environment():
        absent = {key: [v or "absent" for v in row] for key, row in differing.items()}
        _side_by_side("Package or part", absent, runs, names)
    else:
        st.caption("These runs have the same packages, ranks and release of Trainway.")
    st.subheader("Your code", anchor=False)
    first, second = _pair(names)
    if runs[first].is_read_only or runs[second].is_read_only:
        st.caption("Code stays in the home that ran it, so it cannot be compared with this run's.")
        return
    if not (diffs := comparison.code(first, second)):
        st.caption("These runs have the same code of your own, or none.")
        return
    st.caption(
        text(f"Red lines are only in {names[first]}, and green ones only in {names[second]}.")
    )
    for file in markup.paged(list(diffs), "files", 10):
        st.markdown(f"**{text(file)}**")
        lines = diffs[file].splitlines()
        markup.preformatted(
            markup.joined(DIFF_LINES.get(one[:1], Markup("{}\n")).format(one) for one in lines)
        )


def _samples(comparison: RunComparison, runs: Sequence[RunHandle], names: list[str]) -> None:
    first, second = _pair(names)
    if not (found := comparison.disagreements(first, second)):
        st.caption(
            "This needs two classifiers that each have a result for every held-out sample, in this home."
        )
        return
    st.caption(f"Both were scored on {found.shared:,} of the same samples.")

    def facts(pair: tuple[Row, Row]) -> samples.Facts:
        labels = " → ".join(dict.fromkeys(map(label_of, pair)))
        return {
            "True": labels,
            names[first]: prediction_of(pair[0]),
            names[second]: prediction_of(pair[1]),
        }

    for number, pairs in ((first, found.only_first), (second, found.only_second)):
        st.subheader(text(f"Only {names[number]} is right: {len(pairs):,}"), anchor=False)
        samples.gallery(
            pairs,
            f"only_{number}",
            lambda some: runs[first].samples([one for one, _ in some]),
            facts,
        )
