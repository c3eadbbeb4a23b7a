"""The packages of the running interpreter. It needs only the standard library."""

from __future__ import annotations

import importlib.metadata
import re
import sys
from typing import TypedDict


class _ReportKeys(TypedDict):
    python: str  # its version
    packages: list[str]


class EnvironmentReport(_ReportKeys, total=False):
    """What `training.programs.inspect_environment` has found. A mere listing lacks these further keys."""

    host: str
    torch_error: str | None  # why torch cannot be imported
    devices: int
    cuda_error: str


def installed_packages(paths: list[str] | None = None) -> list[str]:
    """List the installed packages as `NAME==VERSION`.

    URLs are left out, since they may hold credentials or private paths.
    """
    found: dict[str, str] = {}
    for package in importlib.metadata.distributions(path=paths or sys.path):
        # Its own `metadata` parses the long description too, which takes ten times as long.
        text = (
            package.read_text("METADATA") or package.read_text("PKG-INFO") or package.read_text("")
        )
        heading = (text or "").partition("\n\n")[0]
        about = dict(reversed(re.findall(r"^(Name|Version): *(.*?)\s*$", heading, re.M)))
        if len(about) == 2:
            found.setdefault(re.sub(r"[-_.]+", "-", about["Name"]).lower(), about["Version"])
    return [f"{name}=={version}" for name, version in sorted(found.items())]
