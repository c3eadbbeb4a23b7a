"""Reading a job's records and events."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator, Mapping
from typing import TypeGuard, cast

from trainway.runtime.events import Event
from trainway.runtime.job import is_exit_record
from trainway.runtime.records import AttemptExit, AttemptStart
from trainway.targets.base import Storage

EVENT_FILES = ("events", "captured", "logged", "usage")
KINDS = "|".join(("start", "exit", "warning", *EVENT_FILES))
FOLLOWED = rf"/({KINDS})[^/]*$"
BYTES_PER_POLL = 2**20  # after which no further file of events is read
EVENT_KEYS = {
    "metrics": ("time", "step", "values"),
    "gate_only": ("time", "step", "values"),  # Its curve has the point from elsewhere.
    "metrics_file": ("time", "values"),
    "unclear": ("text", "metric"),
    "warning": ("text",),
    "usage": ("time", "step", "values"),
    "params": ("values",),
    "message": ("time", "text"),
    "start": ("step",),
    "saving": ("step",),
}


class JobFiles:
    """What a job has written so far, read only through the target's storage.

    A damaged line loses its event. An attempt whose exit record is damaged counts as lost.
    """

    def __init__(self, storage: Storage, folder: str) -> None:
        self.storage, self.folder = storage, f"{folder}/attempts"
        self.starts: dict[int, AttemptStart] = {}
        self.exits: dict[int, AttemptExit] = {}
        self.last_heard: dict[int, float] = {}
        self.is_behind = False
        self._offsets: dict[str, int] = {}

    def events(self) -> Iterator[Event]:
        """Yield all new events, without holding them all at once."""
        yield from self.poll()
        while self.is_behind:
            yield from self.poll()

    def poll(self, budget: int = BYTES_PER_POLL) -> list[Event]:
        """Read the new records, and return the next events, each with its attempt's number.

        If the `budget` of bytes leaves some for the next call, it `is_behind`.
        """
        events: list[Event] = []
        self.is_behind = False
        for name, size in sorted(self.storage.sizes(self.folder, FOLLOWED).items()):
            match = re.fullmatch(rf"(\d+)/({KINDS})(-\w+)?\.jsonl?", name)
            offset = self._offsets.get(name, 0)
            if not match or (name in self._offsets and size <= offset):
                continue
            if match[2] in ("warning", *EVENT_FILES) and budget <= 0:
                self.is_behind = True
                continue
            attempt, content = int(match[1]), self.storage.read(f"{self.folder}/{name}", offset)
            if match[2] in EVENT_FILES:
                content = content[: content.rfind(b"\n") + 1]  # a line may be half written
                found = filter(_is_event, map(_parse_object, content.splitlines()))
                events += [event | {"attempt": attempt} for event in found]
                budget -= len(content)
            elif match[2] == "warning" and "text" in (warning := _parse_object(content)):
                events.append(cast(Event, warning | {"kind": "warning", "attempt": attempt}))
            elif match[2] == "start":
                self.starts[attempt] = _unknown_start() | cast(AttemptStart, _parse_object(content))
            elif match[2] == "exit" and is_exit_record(ended := _parse_object(content)):
                self.exits[attempt] = ended
            self._offsets[name] = offset + len(content)
        for event in events:
            self.last_heard[event["attempt"]] = max(
                self.last_heard.get(event["attempt"], 0), event.get("time", 0)
            )
        return events

    def read_records(self) -> None:
        """Bring `starts` and `exits` up to date, and leave the events for later."""
        self.poll(budget=0)

    def outcome(self, first_attempt: int) -> AttemptExit | None:
        """Return the exit record of the job that began with this attempt, if it has ended for good."""
        ended = self.exits.get(max([first_attempt, *self.starts]))
        return ended if ended and not ended["restarts"] else None


def _parse_object(content: bytes) -> dict[str, object]:
    try:
        value = json.loads(content)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _is_event(event: Mapping[str, object]) -> TypeGuard[Event]:
    return "kind" in event and all(key in event for key in EVENT_KEYS.get(str(event["kind"]), ()))


def _unknown_start() -> AttemptStart:
    """Return the defaults for a damaged start record, which add no time and no cost."""
    return {"job_id": "unknown", "step": 0, "time": time.time(), "nodes": 0}
