"""The other end of `trainway.execution.subprocesses`: a program that replies to one request."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict, cast

from trainway.core.errors import TrainwayError, TransientError
from trainway.core.files import read_json, write_json


class _ErrorKeys(TypedDict):
    cause: str
    advice: str


class ErrorDetails(_ErrorKeys, total=False):
    """A `TrainwayError` as JSON. An older snapshot's has no `code`."""

    rank: int | None
    code: str


class Reply(TypedDict, total=False):
    """A program's `reply.json`, which has either a `value`, or an `error` and `transient`."""

    value: object
    error: ErrorDetails
    transient: bool  # The same request may succeed later.


class AcceleratorReply(TypedDict):
    """The kind of device that an environment's torch can use, and how many there are."""

    device: str
    count: int
    problem: str  # why it cannot use the machine's NVIDIA card


class LayoutTime(TypedDict):
    """A training step's seconds, and the share of its time that a rank spent `waiting` for a core."""

    seconds: float
    waiting: float


def reply_to_call(function: Callable[..., Any]) -> None:
    """Call `function` with the request in the folder on the command line, and write the reply there."""
    folder = Path(sys.argv[1])
    try:
        reply: Reply = {"value": function(**read_json(folder / "request.json"))}
    except TrainwayError as error:
        reply = {
            "error": cast(ErrorDetails, error.details()),
            "transient": isinstance(error, TransientError),
        }
    write_json(folder / "reply.json", reply, durable=False)
