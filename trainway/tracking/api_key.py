"""Sending `X-API-Key` to an MLflow server behind a gateway. MLflow has no setting for that header."""

from __future__ import annotations

import os
from functools import cache

API_KEY = "MLFLOW_TRACKING_API_KEY"


class _Header:
    """A request header provider, as MLflow's registry expects one."""

    def in_context(self) -> bool:
        return API_KEY in os.environ

    def request_headers(self) -> dict[str, str]:
        return {"X-API-Key": os.environ[API_KEY]}


@cache
def send_api_key() -> None:
    """Make MLflow's client add the key in `MLFLOW_TRACKING_API_KEY` to every request."""
    # MLflow finds such providers through an installed package's entry points, and a job has none.
    from mlflow.tracking.request_header.registry import _request_header_provider_registry  # noqa: PLC0415 (start-up time)

    _request_header_provider_registry.register(_Header)
