"""One run: what it is, where it stands, and its tabs."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import streamlit as st
import yaml

from app.web import address, background, common, curves, dialogs, markup
from app.web.common import server
from app.web.errors import show_errors
from app.web.markup import badge, box, muted, text
from app.web.run import actions, evaluation, files, logs, trials
from trainway.client.api import Client
from trainway.core.errors import Question, TrainwayError
from trainway.core.formatting import duration, value_text, when
from trainway.runs.result_tables import flow_run_page

if TYPE_CHECKING:
    from trainway.client.runs import RunHandle
    from trainway.runs.record import Record

ACTIVE = ("pending", "running")
# Watching takes processor time from a run on this machine, so an older one is refreshed less often.
REFRESH_SECONDS = {0: 2, 30: 15, 120: 30}  # by how long it has been training
USUAL_TABS = ("Curves", "Evaluation", "Attempts", "Logs", "Spec")
TABS = {
    "sweep": ("Trials", "Evaluation", "Logs", "Spec"),
    "scale": ("Scaling", "Trials", "Logs", "Spec"),
    "evaluate": ("Evaluation", "Logs", "Spec"),
    "predict": ("Logs", "Spec"),
    "mlflow": ("Curves", "Evaluation", "Spec"),
}
READ_ONLY_SECONDS = 15  # which is how often its driver reports


def show(run: RunHandle) -> None:
    first = run.record
    with st.container(horizontal=True, vertical_alignment="center"):
        st.header(text(first.title or first.name), anchor=False)
        if not run.is_read_only:
            actions.show(run, first)

    interval = _refresh_seconds(first)
    every = READ_ONLY_SECONDS if interval and run.is_read_only else interval

    @st.fragment(run_every=every)
    def live() -> None:
        with show_errors():
            record = run.record
            if _refresh_seconds(record) != interval:
                dialogs.redraw_unless_open()
            verdict = _verdict_on(record)
            _heading(run, record, has_model=bool(verdict))
            with st.container():  # so that the tabs keep their place, whatever comes and goes here
                _stages(record)
                _outcome(run, record, verdict)
            parts = {"Curves": _curves, "Evaluation": evaluation.show, "Attempts": _attempts}
            parts |= {
                "Logs": logs.show,
                "Spec": _spec,
                "Trials": trials.show,
                "Scaling": trials.scaling,
            }
            if not record.is_refused:
                names = TABS.get(record.flow, USUAL_TABS)
                names = tuple(name for name in names if not (run.is_read_only and name == "Logs"))
                shown = {name: parts[name] for name in names} | files.tabs_of(run)
                address.tabs({name: partial(part, run, record) for name, part in shown.items()})

    live()


def _refresh_seconds(record: Record) -> int | None:
    if record.status not in ACTIVE:
        return None
    long_stage = record.stages.get("training") or record.stages.get("trials")
    started = long_stage.started if long_stage and long_stage.state == "running" else None
    age = max(0, time.time() - started) if started else 0
    return REFRESH_SECONDS[max(least for least in REFRESH_SECONDS if least <= age)]


def _heading(run: RunHandle, record: Record, has_model: bool) -> None:
    flow = " on ".join(filter(None, [record.flow, record.profile["kind"]]))
    about = [record.run_id, f"by {record.user}", flow, when(record.created)]
    if record.status != "interrupted":  # It has no end.
        about.append(duration(record.seconds["total"]))
    if record.git:
        about.append(f"commit {record.git}" if record.git.commit else str(record.git))
    tags = (
        badge(f"{key}={value}" if value else key, "gray") for key, value in record.all_tags.items()
    )
    markup.show(
        markup.joined(
            [
                markup.row(
                    badge(record.status),
                    run.is_read_only and badge("read-only", "gray"),
                    muted(" · ".join(about)),
                    *tags,
                ),
                markup.row(*_links(run, record, has_model)),
                record.note and box("lines", record.note),
            ]
        )
    )


def _links(run: RunHandle, record: Record, has_model: bool) -> list[object]:
    links: list[object] = []
    if record.model and not has_model:  # Another may have its name and number by now.
        links.append(muted(f"Model {record.model}, deleted"))
    elif model := record.model_reference:
        links.append(markup.model_link(model, f"Model {model}"))
    if data := record.dataset:
        label = f"Dataset {data}"  # Each home has its own datasets.
        links.append(muted(label) if run.is_read_only else markup.dataset_link(str(data), label))
    if made := record.output_dataset:
        label = f"Output {made}"
        links.append(muted(label) if run.is_read_only else markup.dataset_link(str(made), label))
    if not record.uses:
        links += [markup.model_link(parent, f"Parent {parent}") for parent in record.parents]
    if record.reproduction:
        pair = [record.reproduction.of, record.run_id]
        links.append(markup.link("Compare with the original", address.of("compare", run=pair)))
    elif record.parent:
        links.append(markup.run_link(record.parent, "All trials"))
    elif not (record.uses or record.is_refused or not record.is_from_trainway):
        page = {"sweep": "sweeps", "scale": "scaling"}.get(record.flow, "launch")
        links.append(markup.link("Launch another like it", address.of(page, run=record.run_id)))
    if record.prefect and (prefect := server("prefect")):
        page = flow_run_page(prefect, record.prefect.flow_run_id)
        links.append(markup.outside_link("Prefect", page))
    if record.mlflow:
        page, mlflow = urlsplit(record.mlflow.url).fragment, server("mlflow")
        links.append(
            markup.outside_link("MLflow", f"{mlflow}/#{page}" if mlflow else record.mlflow.url)
        )
    return [*links, markup.outside_link("Azure studio", record.job_page or "")]


def _stages(record: Record) -> None:
    if record.is_refused or not record.stages:
        return
    cards = []
    for name in record.stages:
        state, seconds = _state_of(record, name), record.seconds_of(name)
        took = None if seconds is None or state == "interrupted" else muted(duration(seconds))
        cards.append(box("card", box("", name.title()), badge(state), box("", took)))
    markup.show(box("cards even", *cards))
    if now := record.activity:
        left = f", about {duration(record.seconds_left)} left" if record.seconds_left else ""
        common.progress_bar(now.label, now.done, now.total, left)
    elif record.status == "pending":
        st.progress(0.0, "Waiting for Prefect's worker" if record.queued else "Starting")


def _state_of(record: Record, stage: str) -> str:
    """Say how a stage stands. One that has ended well may still have had nothing to do."""
    state = record.stages[stage].state
    if state == "running" and record.status == "interrupted":
        return "interrupted"
    if state == "pending" and record.status not in (*ACTIVE, "interrupted"):
        return "not reached"
    if state == "succeeded" and stage == "registration" and not record.model:
        return "no model"
    has_scores = any(isinstance(value, float) for value in (record.metrics or {}).values())
    if state == "succeeded" and stage == "evaluation" and not has_scores:
        return "no scores"
    return state


def _question_of(record: Record) -> Question | None:
    """Return the question that stopped a run, if the form could launch another like it."""
    can_launch = record.flow in ("train", "sweep", "scale") and not record.parent
    return Question.from_details(record.error.model_dump()) if record.error and can_launch else None


def _outcome(run: RunHandle, record: Record, verdict: str | None) -> None:
    if not run.is_read_only and (question := _question_of(record)):
        if answer := background.ask(question, record.run_id, "Launch again"):
            common.launch(record.flow, Client().specs.from_run(record.run_id).path, [answer])
    elif error := record.error:
        where = "" if error.rank is None else f"Rank {error.rank} on {error.host}: "
        st.error(f"**{text(where + error.cause)}**  \n{text(error.advice)}")
        if error.log:
            markup.preformatted("\n".join(error.log))
    if record.status == "interrupted" and run.is_read_only:
        st.warning(text(f"This run has stopped reporting, and only {record.user} can take it up."))
    elif record.status == "interrupted":
        st.warning("Nothing is driving this run. Its job may be going on, and Resume takes it up.")
    if record.skipped:
        st.info(text(f"Skipped: {record.skipped}"))
    if (again := record.reproduction) and (again.same_weights is not None or again.differences):
        lines = "".join(f"\n- {text(one)}" for one in again.differences)
        (st.success if again.same_weights else st.warning)(f"**{text(again)}**{lines}")
    is_scored = record.gate is not None and record.gate.score is not None
    if record.model and not is_scored and record.is_from_trainway:
        st.error("**This model was never scored**, so nothing shows that it works.", icon="⚠️")
    common.warnings(
        [one for one in record.warnings if "never scored" not in one], record.all_doubts
    )
    if record.model and verdict:
        is_champion = record.model.promoted and verdict == record.model.reason
        is_good = is_champion and is_scored and not (record.all_doubts or record.warnings)
        (st.success if is_good else st.info)(text(plain := common.without_command(verdict)))
        if plain != verdict:
            markup.show(markup.model_link(str(record.model), "Decide on it, on the model's page"))
    elif "registration" in record.stages and _state_of(record, "registration") == "no model":
        st.info("The run left no model to register.")


def _verdict_on(record: Record) -> str | None:
    """Say where the run's version stands now, or return None if it has none, or no longer."""
    if not record.model:
        return None
    try:
        return Client().models.verdict_for(record.model, record.run_id)
    except TrainwayError as error:
        return f"When it was registered: {record.model.reason} {error.cause}"


def _curves(run: RunHandle, record: Record) -> None:
    curves.show(curves.by_measure(run.curves()), record.status in ACTIVE)
    if record.step_time:
        st.caption(text(f"A step takes {record.step_time}"))


def _attempts(run: RunHandle, record: Record) -> None:
    rows = [
        (number, one.job_id, badge(one.state), one.resumed_from_step, one.cause)
        for number, one in enumerate(record.attempts, 1)
    ]
    if rows:
        markup.long_table(["Attempt", "Job", "State", "From step", "Cause"], rows, "attempts")
    st.caption(
        "Each start of the ranks is an attempt. After a fault, the next begins from a checkpoint."
    )


def _spec(run: RunHandle, record: Record) -> None:
    spec = yaml.safe_dump(run.spec, sort_keys=False, allow_unicode=True)
    if not run.is_read_only:
        st.download_button("Download", spec, f"{record.name}.yaml", on_click="ignore")
    elif record.is_from_trainway:
        borrowed = Client().specs.from_run(run.id).text
        label = "Download, without its paths and commands"
        st.download_button(label, borrowed, f"{run.id}.yaml", on_click="ignore")
    if record.git:
        remote = f", from {record.git.remote}" if record.git.remote else ""
        st.caption(text(f"Git: {record.git}{remote}."))
    if record.script_settings:
        st.subheader("The script's settings", anchor=False)
        rows = [(key, value_text(value)) for key, value in sorted(record.script_settings.items())]
        markup.long_table(["Setting", "Value"], rows, "settings")
        st.subheader("The spec", anchor=False)
    markup.preformatted(spec)
