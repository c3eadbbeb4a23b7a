"""The commands that take over their process, which the API therefore runs in one of their own."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from trainway.core.errors import BadInput, TrainwayError
from trainway.core.home import Home
from trainway.runtime import own_packages
from trainway.runtime.records import Diagnosis
from trainway.runtime.replies import ErrorDetails


class ServerInfo(TypedDict):
    """What `trainway serve --json` prints once it answers."""

    url: str
    model: str
    version: int


class LaunchResult(TypedDict):
    """What `trainway launch --json` prints once the ranks have ended."""

    exit_status: int
    error: Diagnosis | None


@contextmanager
def run_command(
    home: Home, name: str, flags: Mapping[str, object], rest: Sequence[str] = ()
) -> Iterator[Any]:
    """Start `trainway NAME --json`, yield the value that it prints, and stop it after the block."""
    given = [
        word for flag, value in flags.items() if value is not None for word in (flag, str(value))
    ]
    argv = [*own_packages.command("app.cli.main"), name, "--json", *given, *rest]
    env = os.environ | {"TRAINWAY_HOME": str(home.root)}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env=env, text=True) as process:
        try:
            text = ""
            for line in process.stdout or ():
                text += line
                if line == "}\n":
                    break
            if not text:
                raise TrainwayError(
                    f"`trainway {name}` ended with the status {process.wait()}.",
                    code="client.command_failed",
                )
            value = json.loads(text)
            if set(value) == {"error"}:
                kind = BadInput if process.wait() == BadInput.exit_status else TrainwayError
                error: ErrorDetails = value["error"]
                raise kind(error["cause"], error["advice"], code=error.get("code", ""))
            yield value
        finally:
            process.terminate()
