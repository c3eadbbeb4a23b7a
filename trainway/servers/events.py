"""Prefect events for promotions and failures, to which users' automations can react."""

# ruff: noqa: PLC0415 (Prefect is slow to import, and reads its settings when it is)

from collections.abc import Mapping

from trainway.core.home import Home
from trainway.runs.record import Record
from trainway.runs.webhooks import news_of
from trainway.servers import deployments, prefect_api

PROMOTED = "trainway.model.promoted"
AWAITS_APPROVAL = "trainway.model.awaits-approval"
FAILED = "trainway.run.failed"


def emit_ending(record: Record) -> None:
    """Emit the event for a run's failure, promotion or wait for approval, from inside a flow."""
    if not (news := news_of(record)):
        return
    kind, text = news
    payload = {"text": text, "run_id": record.run_id}
    if kind == "failed":
        emit_failure(record.name, payload | record.model_dump(include={"error"}))
    elif model := record.model:
        event = PROMOTED if model.promoted else AWAITS_APPROVAL
        _emit(event, "model", model.name, payload | {"version": model.version})


def emit_failure(name: str, payload: Mapping[str, object]) -> None:
    _emit(FAILED, "spec", name, payload)


def emit_promotion(home: Home, name: str, version: int) -> None:
    """Outside a flow, tell the home's Prefect server, if it has one, of a new champion."""
    if url := prefect_api.known_url(home):
        with deployments.open_client(home, url):
            from prefect.events.worker import EventsWorker

            payload = {
                "text": f"{name}/{version} is the champion.",
                "run_id": None,
                "version": version,
            }
            _emit(PROMOTED, "model", name, payload)
            EventsWorker.instance().wait_until_empty()


def _emit(event: str, kind: str, name: str, payload: Mapping[str, object]) -> None:
    from prefect.events import emit_event

    resource = {"prefect.resource.id": f"trainway.{kind}.{name}", "prefect.resource.name": name}
    emit_event(event, resource, payload=dict(payload))
