"""One file that holds what someone else needs to see why a site fails, and nothing private."""

from __future__ import annotations

import getpass
import os
import platform
import re
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from trainway import __version__
from trainway.core.credentials import is_secret_name
from trainway.core.errors import TrainwayError
from trainway.core.files import write_atomically
from trainway.core.home import Home, starting_folder
from trainway.core.privacy import redact
from trainway.environments.installed import installed_packages
from trainway.targets.checks import Finding
from trainway.targets.kinds import load_profile, open_target

PACKAGES = ("torch", "prefect", "mlflow", "azure-ai-ml", "kubernetes", "mpi4py", "accelerate")
PATTERNS = {
    r"(?i)\b(\w*(?:token|secret|passw(?:or)?d|key)\w*[ \t]*[=:][ \t]*)(\"[^\"]*\"|'[^']*'|\S+)": r"\1***",
    r"(?i)\bbearer \S+": "Bearer ***",
    r"\b[\w.+-]+@[\w-]+(\.[\w-]+)+": "<email>",
    r"(?i)(--\w*(?:token|secret|password|key)\s+)\S+": r"\1***",
    r'\bUser "[^"]*"': 'User "<user>"',
    r"(?<=://)(?!127\.|localhost)(\[[\w:]+\]|\w[\w.-]*)(?![\w.-]*(:\S*)?@)": "<host>",
    r"(?<=host=')[^']+": "<host>",
    r"(?i)(?<![\w:])(?=[0-9a-f:]*::|(?:[0-9a-f]+:){7})[0-9a-f]{1,4}(:[0-9a-f]{0,4}){2,7}(?![\w:])": "<address>",
    r"(?<![\w.])(?<!==)(?!127\.)(\d{1,3}\.){3}\d{1,3}(?![\w.])": "<address>",
    r"(?i)\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b": "<id>",
}


def write_report(
    home: Home, target: str | None, findings: Mapping[str, Finding], file: Path
) -> Path:
    """Write the findings, the profile, versions and the site's evidence as redacted Markdown."""
    profile = load_profile(target or "local", home)
    settings = profile.model_dump(mode="json", exclude_defaults=True)
    pins = [pin for pin in installed_packages() if pin.partition("==")[0] in PACKAGES]
    checks = (f"{f.status:8}{name:12}{f.detail} {f.remedy}".strip() for name, f in findings.items())
    sections = {
        "This machine": "\n".join(
            [platform.platform(), f"Python {platform.python_version()}", *pins]
        ),
        "Checks": "\n".join(checks),
        "Profile": yaml.safe_dump(settings, sort_keys=False, width=1000),
    }
    try:
        sections |= open_target(profile, home).doctor_evidence()
    except (TrainwayError, OSError) as error:
        sections["The site"] = f"It gave nothing more: {error}"
    parts = (f"## {title}\n\n````\n{text.strip()}\n````\n" for title, text in sections.items())
    text = "\n".join([f"# Trainway {__version__} on {profile.kind}\n", *parts])
    write_atomically(
        file := starting_folder() / file.expanduser(),
        redact_report(text, settings, profile.private_keys),
    )
    return file


def redact_report(text: str, settings: Mapping[str, Any], private_keys: Iterable[str]) -> str:
    """Remove secrets, addresses, and the names of the user, their machine and their project."""
    private = {str(Path.home()): "~", socket.gethostname(): "<this machine>"}
    with suppress(KeyError, OSError):
        private[getpass.getuser()] = "<user>"
    for key in private_keys:
        values = settings.get(key) or []
        for value in values if isinstance(values, list) else [values]:
            parts = [value] if value.startswith("/") else re.split(r"[@\s]", value)  # as ssh's are
            private |= {part: f"<{key}>" for part in parts if not part.startswith("-")}
    variables = os.environ | settings.get("env", {})
    private |= {value: "***" for name, value in variables.items() if is_secret_name(name)}
    for value in sorted(private, key=len, reverse=True):
        if len(value) > 1 and value != "trainway":  # which is Azure's default storage
            text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", private[value], text)
    for pattern, replacement in PATTERNS.items():
        text = re.sub(pattern, replacement, text)
    return redact(text)
