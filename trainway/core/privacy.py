"""Keeping telemetry off, and secrets out of everything that is stored."""

from __future__ import annotations

import os
import re

TELEMETRY_OFF = {
    "DO_NOT_TRACK": "true",  # MLflow ignores the more usual "1"
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}

REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")  # to an environment variable
_PASSWORD_IN_URL = re.compile(r"(?<=://)([^/@:\s]*):(?!\$\{)[^/\s]+@")
_SIGNATURE_IN_URL = re.compile(r"([?&](?:sig|[\w-]*(?:signature|token))=)(?!\$\{)[^&#\s]+", re.I)


def turn_telemetry_off() -> None:
    """Turn off the libraries' telemetry, unless the user has set its variables.

    Call before importing Prefect or MLflow. Child processes inherit the result.
    """
    for name, value in TELEMETRY_OFF.items():
        os.environ.setdefault(name, value)


def redact(text: str) -> str:
    """Hide the passwords and signatures of any URLs in `text`."""
    return _SIGNATURE_IN_URL.sub(r"\1***", _PASSWORD_IN_URL.sub(r"\1:***@", text))
