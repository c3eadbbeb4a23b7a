"""Reading a job's records and events."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from typing import TypeGuard, cast

from trainway.runtime.events import Event
from trainway.runtime.job import ALIVE_FILE, is_exit_record
from trainway.runtime.records import AttemptExit, AttemptStart
from trainway.targets.base import Storage

EVENT_FILES = ("events", "captured", "logged", "usage")
KINDS = "|".join(("start", "exit", "warning", *EVENT_FILES))
FOLLOWED = rf"/({KINDS}|{ALIVE_FILE})[^/]*$"
BYTES_PER_POLL = 2**20  # after which no further file of events is read
EVENT_KEYS = {
    "metrics": ("time", "step", "values"),
    "gate_only": ("time", "step", "values"),  # Its curve has the point from elsewhere.
    "metrics_file": ("time", "values"),
    "unclear": ("text", "metric"),
    "warning": ("text",),
    "usage": ("time", "step", "values"),
    "params": ("values",),
    "script_settings": ("time", "origin", "values"),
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
        self.heartbeats: dict[int, int] = {}  # by attempt, a number that changes while it lives
        self.is_behind = False
        self._offsets: dict[str, int] = {}
        self._read_up_to: dict[str, int] = {}  # with any half-written line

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
        sizes = self.storage.sizes(self.folder, FOLLOWED)
        for name in sorted(sizes, key=lambda name: (name.endswith(".jsonl"), name)):
            if beat := re.fullmatch(rf"(\d+)/{ALIVE_FILE}", name):
                self.heartbeats[int(beat[1])] = sizes[name]
            match = re.fullmatch(rf"(\d+)/({KINDS})(-\w+)?\.jsonl?", name)
            if not match or sizes[name] <= self._offsets.get(name, -1):
                continue
            attempt, kind = int(match[1]), match[2]
            if kind in ("warning", *EVENT_FILES) and budget <= 0:
                self.is_behind = True
            elif kind in EVENT_FILES:
                lines = self._read_lines(name, attempt)
                found = filter(_is_event, map(_parse_object, lines.splitlines()))
                events += [e | {"attempt": attempt} for e in found if self._counts(e, attempt)]
                budget -= len(lines)
            elif "text" in (record := self._read_record(name, attempt, kind)) and kind == "warning":
                events.append(cast(Event, record | {"kind": "warning", "attempt": attempt}))
        for event in events:
            self.last_heard[event["attempt"]] = max(
                self.last_heard.get(event["attempt"], 0), event.get("time", 0)
            )
        return events

    def _read_lines(self, name: str, attempt: int) -> bytes:
        """Read the whole lines that a file of events has gained."""
        offset = self._offsets.get(name, 0)
        content = self.storage.read(f"{self.folder}/{name}", offset)
        if attempt not in self.exits and attempt >= max(self.starts, default=0):
            content = content.partition(b"\0")[0]  # NFS shows zeros where a write has not arrived
        self._read_up_to[name] = offset + len(content)
        content = content[: content.rfind(b"\n") + 1]
        self._offsets[name] = offset + len(content)
        return content

    def _read_record(self, name: str, attempt: int, kind: str) -> dict[str, object]:
        """Read a JSON file. One that does not parse may be incomplete, and is read again next time."""
        content = self.storage.read(f"{self.folder}/{name}")
        if record := _parse_object(content):
            self._offsets[name] = len(content)
        if kind == "start" and (record or attempt not in self.starts):
            self.starts[attempt] = _unknown_start() | cast(AttemptStart, record)
        elif kind == "exit" and is_exit_record(record):
            self.exits[attempt] = record
        return record

    def _counts(self, event: Event, attempt: int) -> bool:
        """Tell whether an event is not from an attempt that had been superseded when it wrote it.

        Clocks differ, so the steps that its successor does not repeat always count.
        """
        successor = self.starts.get(attempt + 1)
        if not successor or attempt in self.exits or not successor["nodes"]:
            return True
        is_repeated = event.get("step", math.inf) > successor["step"]
        return not (is_repeated and event.get("time", 0) > successor["time"])

    def has_all_events(self, first_attempt: int) -> bool:
        """Tell whether the job has ended for good, and all that its last attempt wrote has been read."""
        if not (ended := self.outcome(first_attempt)):
            return False
        attempt = max([first_attempt, *self.starts])
        return all(
            self._read_up_to.get(f"{attempt:04}/{name}", 0) >= size
            for name, size in ended.get("sizes", {}).items()
            if name.startswith(EVENT_FILES)
        )

    @property
    def reserved_gpus(self) -> int:
        """The GPUs that the newest attempt has reserved on each node, which may be fewer than it asked for."""
        return self.starts[max(self.starts)].get("reserved_gpus", 0) if self.starts else 0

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
