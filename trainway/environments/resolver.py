"""Resolving packages for another machine, with uv, so that a conflict shows before anything is built."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from trainway.core.caches import read_cached, write_cached
from trainway.core.errors import BadInput
from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.core.privacy import redact
from trainway.environments.installed import installed_packages

# This interpreter's, since a pickled model must load here again.
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PLATFORM = "x86_64-manylinux_2_35"  # Ubuntu 22.04


def _installed_pins() -> dict[str, str]:
    """Return this interpreter's pins by package, without local versions like torch's +cpu, which no index has."""
    return {pin.partition("==")[0]: pin.partition("+")[0] for pin in installed_packages()}


def with_installed_pins(wanted: list[str]) -> list[str]:
    """Return the requirements, followed by this interpreter's pins for those that it has installed."""
    installed, names = _installed_pins(), (re.split(r"[^\w-]", line)[0] for line in wanted)
    return [*wanted, *(installed[name] for name in names if name in installed)]


def resolve(wanted: list[str], home: Home) -> list[str]:
    """Pin every package, at this interpreter's version wherever that fits.

    Raises:
        BadInput: With uv's explanation, if no versions fit together or the index does not answer.
    """
    cache = (
        home
        / "cache"
        / f"resolved-{digest_of([with_installed_pins(wanted), PYTHON, PLATFORM])[:32]}.json"
    )
    if pins := read_cached(cache):
        return pins
    with tempfile.TemporaryDirectory() as scratch:
        # uv keeps the versions in an existing output file, if it can.
        (output := Path(scratch, "pins.txt")).write_text("\n".join(_installed_pins().values()))
        argv = [sys.executable, "-m", "uv", "pip", "compile", "-", "--output-file", str(output)]
        argv += ["--python", sys.executable, "--python-platform", PLATFORM]
        argv += ["--quiet", "--no-header", "--no-annotate", "--color", "never"]
        done = subprocess.run(
            argv, input="\n".join(wanted), capture_output=True, text=True, cwd=scratch
        )
        if done.returncode:
            raise BadInput(
                f"The environment cannot be resolved: {' '.join(redact(done.stderr).split())[:1000]}",
                "List the packages in environment.requirements. UV_DEFAULT_INDEX names a mirror.",
                code="environment.resolution_failed",
            )
        write_cached(cache, pins := output.read_text().split())
    return pins
