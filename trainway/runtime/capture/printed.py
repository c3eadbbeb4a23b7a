"""Metrics in what a script prints, by the patterns of `script.metrics`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypedDict

from trainway.core.files import read_json_or, write_json
from trainway.runtime.capture.points import Point

CHUNK_BYTES, MAX_LINE = 2**20, 10_000
ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Progress bars redraw their line after a carriage return, and Keras's after backspaces.
LINE = re.compile(r"([^\r\n\x08]*)(\r*\n|[\r\x08]+)")
EXPONENT = re.compile(r"[eE][-+]?[0-9]+")
NOT_FINITE = re.compile(r"-?\b(?:nan|inf)\b", re.I)
POSITION = re.compile(r"(?<![a-z])(?:epoch|step|iter|iteration|batch)\W{0,4}(\d{1,18})", re.I)


def lines_in(content: bytes) -> Iterator[tuple[str, bool]]:
    """Yield each line that has ended, without colours, and whether it is about to be redrawn."""
    for text, ending in LINE.findall(ESCAPE.sub("", content.decode(errors="replace"))):
        if text:
            yield text[:MAX_LINE], "\n" not in ending


def value_group(pattern: re.Pattern[str]) -> int:
    """Return the number of the group that holds the value.

    Raises:
        ValueError: If that is not clear.
    """
    groups = set(range(1, pattern.groups + 1)) - {pattern.groupindex.get("step")}
    if "value" in pattern.groupindex:
        return pattern.groupindex["value"]
    if len(groups) != 1:
        raise ValueError(
            "put one pair of brackets around the number, as in 'accuracy: ([0-9.]+)'. "
            "Write other groups as (?:…), and the step as (?P<step>[0-9]+)"
        )
    return groups.pop()


def _matches(pattern: re.Pattern[str], line: str) -> list[re.Match[str]]:
    """Find a pattern's matches in a line.

    A pattern of digits also finds `nan`, or a run that diverged would keep its last good value.
    """
    if (matches := list(pattern.finditer(line))) or not NOT_FINITE.search(line):
        return matches
    return list(pattern.finditer(NOT_FINITE.sub(lambda word: "0.".ljust(len(word[0]), "0"), line)))


def _value(match: re.Match[str], line: str) -> float:
    """Parse the number that a match has found, with any exponent, which `[0-9.]+` leaves out of `1e-05`."""
    start, end = match.span(value_group(match.re))
    if exponent := EXPONENT.match(line, end):
        end = exponent.end()
    return float(line[start:end].rstrip(".,%"))


class _StoredCounts(TypedDict, total=False):
    """What `PrintedMetrics` keeps between attempts, by metric."""

    counts: dict[str, int]  # of the values so far
    positions: dict[str, list[int]]  # the epoch and step numbers in its last line


class PrintedMetrics:
    """A reader of the metrics in rank 0's log.

    Without a group `step`, a metric's steps count its values.

    The counts outlast an attempt in the file `state`. A line that names its epoch or step is known
    for a repeat by that. Other lines count on only if the attempt `resumes` from a checkpoint.
    """

    source = "printed"

    def __init__(
        self,
        log: Path,
        patterns: dict[str, str],
        state: Path,
        resumes: bool,
        warn: Callable[[str, str | None], None],
    ) -> None:
        self.path, self._state, self._warn = log, state, warn
        self._patterns = {name: re.compile(pattern) for name, pattern in patterns.items()}
        self._offset, self._written = 0, 0.0
        self._last: dict[str, tuple[float, bool]] = {}  # its value, and whether it was redrawn
        stored = read_json_or(state, _StoredCounts())
        self._positions: dict[str, list[int]] = stored.get("positions", {})
        self._replayed_to = dict(self._positions)
        self._counts: dict[str, int] = {
            name: count
            for name, count in stored.get("counts", {}).items()
            if resumes or self._positions.get(name)
        }
        self._stored_counts = dict(self._counts)

    def read(self, is_last: bool = False) -> Iterator[Point]:
        """Yield the new points, and store their counts."""
        yield from self.peek(is_last)
        if self._counts != self._stored_counts:
            state: _StoredCounts = {"counts": self._counts, "positions": self._positions}
            write_json(self._state, state, durable=False)
            self._stored_counts = dict(self._counts)

    def peek(self, is_last: bool = False) -> Iterator[Point]:
        """Yield the new points, without storing their counts.

        A line without its end waits, unless this `is_last` call.
        """
        if self.path.stat().st_size == self._offset:
            return
        with self.path.open("rb") as file:
            file.seek(self._offset)
            while content := file.read(CHUNK_BYTES):
                self._written = os.fstat(file.fileno()).st_mtime
                whole = max(map(content.rfind, (b"\n", b"\r", b"\x08"))) + 1
                is_at_end = len(content) < CHUNK_BYTES
                if (is_last and is_at_end) or not (whole or is_at_end):
                    whole = len(content)
                self._offset = file.seek(self._offset + whole)
                for line, is_redrawn in lines_in(content[:whole] + b"\r"):
                    yield from self._points(line, is_redrawn)
                if is_at_end:
                    break

    def _points(self, line: str, is_redrawn: bool) -> Iterator[Point]:
        for name, pattern in self._patterns.items():
            if not (matches := _matches(pattern, line)):
                continue
            if len(matches) > 1:
                self._warn(
                    f"script.metrics.{name} matches a line twice, and the last match counts.",
                    name,
                )
            try:
                value = _value(matches[-1], line)
                step = int(matches[-1]["step"] or "") if "step" in pattern.groupindex else None
            except ValueError:
                self._warn(f"script.metrics.{name} matches text that is not a number.", None)
                continue
            last, self._last[name] = self._last.get(name), (value, is_redrawn)
            if last == (value, True):
                continue
            if step is None:
                yield self._next_counted_point(
                    name, value, [int(n) for n in POSITION.findall(line)]
                )
            else:
                yield Point(step, {name: value}, self._written)

    def _next_counted_point(self, name: str, value: float, position: list[int]) -> Point:
        if position and position <= self._replayed_to.get(name, []):
            return Point(self._counts.get(name, 0), {name: value}, self._written, is_repeated=True)
        self._replayed_to.pop(name, None)
        self._positions[name] = position or self._positions.get(name, [])
        self._counts[name] = self._counts.get(name, 0) + 1
        return Point(self._counts[name], {name: value}, self._written)
