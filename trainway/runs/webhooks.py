"""Telling a webhook of failures and promotions."""

# ruff: noqa: PLC0415 (most runs have no webhook)

from __future__ import annotations

import html
import os
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from trainway.core.errors import BadInput, TrainwayError
from trainway.runs.record import Record, RunSummary
from trainway.runs.run import Run
from trainway.spec.load import unchecked_spec

VARIABLE = "TRAINWAY_WEBHOOK"
TRIES, SECONDS = 3, 10


def news_of(record: Record) -> tuple[str, str] | None:
    """Return the event and the sentence for how a run has ended, if anyone should be notified."""
    model = record.model
    if record.parent:
        return None
    if record.status == "failed" and record.error:
        return "failed", f"The run {record.run_id} of {record.name} failed. {record.error.cause}"
    if record.status == "succeeded" and model and (model.promoted or model.awaits_approval):
        return "promoted" if model.promoted else "awaits_approval", f"{model}. {model.reason}"
    return None


def report(run: Run) -> None:
    """Post a run's failure or promotion to its webhook, and warn if that fails."""
    record = run.read()
    if news := news_of(record):
        problem = send(record.spec.get("webhook"), *news, record.summary())
        if problem:
            run.log.warning(f"The webhook was not told of this: {problem}.")


@contextmanager
def report_refusal(spec: str, overrides: Sequence[str]) -> Iterator[None]:
    """Notify the webhook if the block refuses the spec.

    Nobody watches a scheduled run, which may be refused before it has a record.
    """

    try:
        yield
    except TrainwayError as error:
        address = None
        with suppress(BadInput):
            address = unchecked_spec(spec, overrides).webhook
        send(address, "failed", f"A run of {spec} could not start. {error.cause}", None)
        raise


def send(address: str | None, event: str, text: str, run: RunSummary | None) -> str | None:
    """Post an event to the webhook, if there is one, and return what went wrong, if anything.

    Those words leave out the address, which is often a secret.
    """
    if not (address := address or os.environ.get(VARIABLE)):
        return None
    import httpx
    from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_incrementing

    from trainway.data.sources.download import fill_secrets

    # Slack and its like read `text`, and would act on <!channel> in it.
    body = {"event": event, "text": html.escape(text, quote=False), "run": run}

    def post(url: str) -> None:
        httpx.post(
            url, json=body, timeout=SECONDS, verify=ssl.create_default_context()
        ).raise_for_status()

    def may_pass(error: BaseException) -> bool:
        if isinstance(error, httpx.HTTPStatusError):
            return error.response.is_server_error
        return isinstance(error, httpx.HTTPError | httpx.InvalidURL)

    retrying = Retrying(
        retry=retry_if_exception(may_pass),
        stop=stop_after_attempt(TRIES),
        wait=wait_incrementing(start=1, increment=1),
        reraise=True,
    )
    try:
        retrying(post, fill_secrets(address, "The webhook"))
    except BadInput as error:
        return error.cause.rstrip(".")
    except httpx.HTTPStatusError as error:
        return f"it answered {error.response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return type(error).__name__
    return None
