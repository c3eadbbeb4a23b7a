"""Optional packages."""

from __future__ import annotations

from importlib.util import find_spec
from itertools import accumulate

from trainway.core.errors import BadInput


def install_command(extra: str) -> str:
    """Return the advice for installing one of Trainway's extras."""
    return f"In Trainway's folder, run: pip install '.[{extra}]'"


def require(module: str, extra: str, purpose: str) -> None:
    """Raise `BadInput` unless `module` is installed. The message names `purpose` and the `extra`."""
    # find_spec raises an error for a module whose parent is absent, so the parents come first.
    parents = accumulate(module.split("."), lambda parent, name: f"{parent}.{name}")
    if not all(map(find_spec, parents)):
        raise BadInput(
            f"{purpose} needs the package {module}.",
            install_command(extra),
            code="environment.missing_package",
        )
