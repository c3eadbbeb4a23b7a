"""Reaching MLflow: the home's own SQLite store, or a team's server."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import quote

from trainway.errors import BadInput, TrainwayError
from trainway.home import Home
from trainway.privacy import redact, turn_telemetry_off

if TYPE_CHECKING:
    from mlflow import MlflowClient

# By default, a call to a server that is down blocks for four minutes. Callers do the waiting.
CLIENT_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


class MlflowDown(TrainwayError):
    """The store did not answer, and may yet."""


def own_uri(home: Home) -> str:
    return "sqlite:///" + str(home / "mlflow" / "mlflow.db").replace("%", quote("%")).replace(
        "?", quote("?")
    )


def tracking_uri(home: Home) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or own_uri(home)


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def import_mlflow() -> None:
    turn_telemetry_off()
    for name, value in CLIENT_SETTINGS.items():
        os.environ.setdefault(name, value)
    import mlflow  # noqa: F401

    logging.getLogger("mlflow").setLevel(logging.ERROR)


@cache
def connect(home: Home, uri: str) -> MlflowClient:
    if "://" not in uri and not uri.startswith(("databricks", "file:", "/", ".")):
        raise BadInput(
            f"MLFLOW_TRACKING_URI is {uri}.", "A server's address starts with http:// or https://."
        )
    import_mlflow()
    from mlflow import MlflowClient

    (home / "mlflow").mkdir(exist_ok=True)
    # Of two processes that create the database at once, one fails.
    with home.lock("mlflow"), explained(uri):
        client = MlflowClient(uri, registry_uri=uri)
        client.search_experiments(max_results=1)
        if not is_server(uri):
            client.search_registered_models(max_results=1)
    return client


@contextmanager
def explained(uri: str) -> Iterator[None]:
    """Turn MLflow's errors into sentences with a remedy."""
    import requests
    from mlflow.exceptions import MlflowException

    try:
        yield
    except ModuleNotFoundError as error:
        raise BadInput(
            f"MLflow needs {error.name} to reach {redact(uri)}.", "Install it with pip."
        ) from None
    except (MlflowException, requests.RequestException) as error:
        text, where = redact(str(error)), f"MLflow at {redact(uri)}"
        if "CERTIFICATE_VERIFY_FAILED" in text or "TLS CA certificate" in text:
            raise BadInput(
                f"The certificate of {where} is not trusted.",
                "Set MLFLOW_TRACKING_SERVER_CERT_PATH to your certificate authority's PEM file.",
            ) from None
        code = getattr(error, "error_code", "")
        if code in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED"):
            raise BadInput(
                f"{where} refused the request as not authorised.",
                "Set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME "
                "and MLFLOW_TRACKING_PASSWORD.",
            ) from None
        down = code in ("", "INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED")
        if down and is_server(uri):
            reason = text.rpartition("Caused by ")[2].rpartition(">: ")[2].strip("()'\"")[:200]
            advice = (
                "Start it, correct MLFLOW_TRACKING_URI, or unset that to track on this machine."
            )
            raise MlflowDown(f"{where} does not answer: {reason}.", advice) from None
        raise TrainwayError(f"{where} reports: {text[:500]}") from None
