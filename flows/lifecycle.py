"""Tying a Trainway run to the Prefect flow run that drives it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.states import Cancelled

from trainway.errors import RunCancelled
from trainway.home import Home
from trainway.runs import driver
from trainway.runs.record import Record
from trainway.runs.run import Run
from trainway.stages.evaluation import headline


def run_id_of(flow_run: FlowRun) -> str:
    """The same for every retry of a flow run, which therefore reattaches."""
    made = f"{flow_run.created:%Y%m%d-%H%M%S}-{flow_run.id.hex[-6:]}"
    return flow_run.parameters.get("run_id") or made


def this_flow_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run


def this_run_id() -> str:
    return run_id_of(this_flow_run())


@contextmanager
def driven_by_this_flow(run: Run) -> Iterator[None]:
    flow_run, logger = this_flow_run(), get_run_logger()
    run.listener = lambda text: logger.info("%s", text)
    try:
        with suppress(RunCancelled), driver.driving(run):
            run.update(prefect={"flow_run_id": str(flow_run.id)})
            yield
    finally:
        create_markdown_artifact(summary(run.read()), description=f"Run {run.id}")


def result_of(run: Run) -> Any:
    """Returning a state is how a flow ends as cancelled, and not as failed."""
    record = run.read()
    if record.status == "cancelled":
        return Cancelled(message=f"The run {run.id} was cancelled.")
    return record.summary()


def cancel_run(flow: Any, flow_run: FlowRun, state: Any) -> None:
    """A worker calls this in a new process, so all that it knows comes from the record."""
    run = Run(Home.open(), run_id_of(flow_run))
    if run.exists():
        driver.cancel(run)


def summary(record: Record) -> str:
    rows: dict[str, object] = {"Status": record.status}
    if record.dataset:
        rows["Dataset"] = "{name}:{version}".format(**record.dataset)
    rows["Steps"] = record.step
    rows |= {name: f"{value:.4f}" for name, value in headline(record.metrics or {}).items()}
    if record.model:
        rows["Model"] = "{name}/{version}. {reason}".format(**record.model)
    if record.error:
        rows |= {key.title(): record.error.get(key) for key in ("rank", "host", "cause", "advice")}
    table = [
        f"| {_text(key)} | {_text(value)} |" for key, value in rows.items() if value is not None
    ]
    link = f"\n\n[Open in MLflow]({record.mlflow['url']})" if record.mlflow else ""
    return "\n".join([f"| Run | {_text(record.run_id)} |", "|---|---|", *table]) + link


def _text(value: object) -> str:
    return re.sub(
        r"[\\`*_\[\]<>|&~!]", lambda mark: f"&#{ord(mark[0])};", " ".join(str(value).split())
    )
