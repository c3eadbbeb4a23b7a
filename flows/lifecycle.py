"""Tying a Trainway run to the Prefect flow run that drives it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Completed, Crashed

from trainway.core.errors import RunCancelled, TrainwayError
from trainway.core.formatting import settings_text
from trainway.core.home import Home
from trainway.core.tables import to_markdown
from trainway.pipeline.lifecycle import drive_with_tracking
from trainway.pipeline.start import open_run, record_refusal
from trainway.runs import driver
from trainway.runs.record import DONE, Record
from trainway.runs.result_tables import conclusions
from trainway.runs.results import PrefectRun, headline
from trainway.runs.run import Run
from trainway.runs.webhooks import report_refusal
from trainway.servers import events
from trainway.spec.migrations import migrate_overrides

POLL_SECONDS = 2


def run_id_of(flow_run: FlowRun) -> str:
    """Return the id of a flow run's Trainway run. Every retry gets the same, and so reattaches."""
    # A schedule's runs are created long before they are due.
    moment = flow_run.expected_start_time if flow_run.auto_scheduled else flow_run.created
    made = f"{moment:%Y%m%d-%H%M%S}-{flow_run.id.hex[-6:]}"
    return flow_run.parameters.get("run_id") or made


def this_flow_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run


def this_run_id() -> str:
    return run_id_of(this_flow_run())


def open_spec_run(
    flow: str,
    spec: str,
    target: str | None,
    overrides: list[str],
    run_id: str | None,
    is_unattended: bool = False,
) -> Run:
    """Find or store the run of a flow that takes a spec. A refused spec emits a failure event.

    If the flow `is_unattended`, as on a schedule, a refusal is also stored as a failed run and
    posted to the webhook.
    """
    run_id = run_id or this_run_id()
    if this_flow_run().deployment_id:  # Any release may have stored the deployment.
        overrides = migrate_overrides(overrides)
    if not is_unattended:
        with refusal_as_event(spec):
            return open_run(Home.open(), spec, target, overrides, run_id, flow)
    home = Home.open()
    with (
        report_refusal(spec, overrides),
        refusal_as_event(spec),
        record_refusal(home, spec, run_id, flow),
    ):
        return open_run(home, spec, target, overrides, run_id, flow)


@contextmanager
def refusal_as_event(spec: str) -> Iterator[None]:
    """Emit a failure event if the block refuses the spec.

    A spec that is refused leaves no run, and an automation should still hear of it.
    """
    try:
        yield
    except TrainwayError as error:
        text = f"A run of {spec} could not start. {error.cause}"
        events.emit_failure(
            Path(spec).stem, {"text": text, "run_id": None, "error": error.details()}
        )
        raise


@contextmanager
def drive_in_this_flow(run: Run) -> Iterator[None]:
    """Drive the run for the block, and tell Prefect how it has ended."""
    flow_run, logger = this_flow_run(), get_run_logger()
    run.log.listener = lambda text: logger.info("%s", text)
    was_done = run.read().status in DONE
    try:
        with suppress(RunCancelled), drive_with_tracking(run):
            _take_over(run, flow_run)
            with _obeying_cancellation(run, flow_run.id):
                yield
    finally:
        with suppress(httpx.HTTPError):  # the record has it all, should Prefect be down
            create_markdown_artifact(summary(run.read()), description=f"Run {run.id}")
        if not was_done:  # as when Prefect retries a flow run that has ended
            events.emit_ending(run.read())


def _take_over(run: Run, flow_run: FlowRun) -> None:
    """Record this flow run as the run's, and mark an unfinished earlier one as crashed.

    A flow run whose process was killed would stay Running in Prefect for ever.
    """
    current, known = str(flow_run.id), run.read().prefect
    earlier = known.flow_run_id if known else None
    run.store.save(PrefectRun(flow_run_id=current))
    if earlier and earlier != current:
        with get_client(sync_client=True) as client, suppress(httpx.HTTPError, ObjectNotFound):
            if (state := client.read_flow_run(UUID(earlier)).state) and not state.is_final():
                crashed: Any = Crashed(message=f"The flow run {current} has taken over.")
                client.set_flow_run_state(UUID(earlier), crashed, force=True)


@contextmanager
def _obeying_cancellation(run: Run, flow_run_id: UUID) -> Iterator[None]:
    """Poll Prefect during the block, and pass a cancellation on to the run.

    Only a live worker acts on a cancellation in Prefect, and a local run has none.
    """
    done, client = threading.Event(), get_client(sync_client=True)

    def poll() -> None:
        with client:
            while not done.wait(POLL_SECONDS):
                with suppress(httpx.HTTPError, ObjectNotFound):
                    if is_cancelled(client.read_flow_run(flow_run_id)) and not done.is_set():
                        run.cancellation.request()

    threading.Thread(target=poll, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def is_cancelled(flow_run: FlowRun) -> bool:
    return flow_run.state_type in (StateType.CANCELLING, StateType.CANCELLED)


def result_of(run: Run) -> Any:
    """Return what a flow returns: the run's summary, or a state if it was cancelled or skipped."""
    record = run.read()
    if record.status == "cancelled":
        return Cancelled(message=f"The run {run.id} was cancelled.")
    if record.status == "skipped":
        return Completed(name="Skipped", message=record.skipped, data=record.summary())
    return record.summary()


def cancel_run(flow: Any, flow_run: FlowRun, state: Any) -> None:
    """Cancel the run of a flow run that Prefect has cancelled.

    A worker calls this in a new process, so all that it knows comes from the record.
    """
    run = Run(Home.open(), run_id_of(flow_run))
    if run.exists():
        driver.cancel(run)


def summary(record: Record) -> str:
    """Describe the run in Markdown, for its flow run's page."""
    rows: dict[str, object] = {
        "Status": record.status,
        "Dataset": record.dataset,
        "Parents": ", ".join(record.parents) or None,
        "Output": record.output_dataset,
        "Skipped": record.skipped,
        "Steps": record.step,
    }
    rows |= {name: f"{value:.4f}" for name, value in headline(record.metrics or {}).items()}
    rows["Baseline"] = record.gate.baseline if record.gate else None
    rows["Warnings"] = " ".join(record.warnings) or None
    if record.model:
        rows["Model"] = f"{record.model}. {record.model.reason}"
    if record.sweep and (best := record.sweep.best):
        rows["Best trial"] = f"{best.number}: {settings_text(best.params)}"
    if record.scale:
        rows |= conclusions(record.scale)
    rows["Step time"] = record.step_time
    if error := record.error:
        rows |= {
            "Rank": error.rank,
            "Host": error.host,
            "Cause": error.cause,
            "Advice": error.advice,
        }
    parts = [
        to_markdown(["Run", record.run_id], (row for row in rows.items() if row[1] is not None))
    ]
    if record.mlflow:
        parts.append(f"[Open in MLflow]({record.mlflow.url})")
    if record.error and record.error.log:
        parts.append("\n".join(f"    {line}" for line in record.error.log))
    return "\n\n".join(parts)
