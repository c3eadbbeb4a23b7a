"""CSV logs with a row for each step or epoch, as Lightning, Keras, Ultralytics and timm write them."""

from __future__ import annotations

import csv
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from trainway.runtime.capture.points import SPLITS, Point

SUFFIXES = (".csv", ".tsv", ".log")
USUAL_NAMES = ("metrics.csv", "results.csv")
STEP_COLUMNS = ("step", "global_step", "iteration", "iter", "epoch")  # the first that a row has
PER_SAMPLE_COLUMNS = {"id", "label", "prediction"}
METRIC = re.compile(r"loss|acc(uracy)?(?![a-z])|score|error|f1|auc|mse|mae|reward|perplexity", re.I)
SPLIT_COLUMNS = ("phase", "split", "stage", "mode", "set")
WRAPPED_NUMBER = re.compile(r"(?:tensor|np\.float\d+)\(([^,)]*).*|(.*)%")
MAX_LINE_BYTES, TAIL_BYTES = 2**16, 64


class CsvLog:
    """A reader of one growing CSV log.

    Writers append to such a file, start it afresh, or write it again with further columns.
    """

    source = "csv"

    def __init__(self, path: str, is_old: bool) -> None:
        self.path = path
        self.is_log = True  # until its header says otherwise
        self._columns: list[str] = []
        self._separator = ","
        self._head = self._tail = b""  # its first two lines, and the bytes before the offset
        self._offset = self._rows = self._rows_to_skip = 0
        self._stamp, self._written = (0, 0), 0.0
        self._is_old = False
        if is_old:
            for _ in self.read():
                pass
            self._is_old = True

    def read(self, is_whole: bool = False) -> Iterator[Point]:
        """Yield a point for each new row.

        A row without its line's end waits, unless the file `is_whole`.
        """
        status = os.stat(self.path)
        stamp = status.st_size, status.st_mtime_ns
        if stamp == self._stamp and (self._is_old or not is_whole):
            return
        self._stamp, self._written = stamp, status.st_mtime
        with open(self.path, "rb") as file:
            if self._seek_new_rows(file, status.st_size, is_whole):
                yield from self._points(file, is_whole)

    def _seek_new_rows(self, file: IO[bytes], size: int, is_whole: bool) -> bool:
        """Move to the first unread row, starting over if the file was rewritten.

        Return whether to read on.
        """
        header = file.readline(MAX_LINE_BYTES)
        while header.startswith((b"#", b"\r", b"\n")) and file.tell() < MAX_LINE_BYTES:
            header = file.readline(MAX_LINE_BYTES)
        start, first_row = file.tell(), file.readline(MAX_LINE_BYTES)
        if not (first_row.endswith(b"\n") or is_whole):
            self.is_log = size < 2 * MAX_LINE_BYTES
            self._offset = 0 if self._is_old else self._offset
            return False
        # A seeded script writes the very rows that its last run left in the user's folder.
        is_same = header + first_row == self._head
        is_same &= not (self._is_old and (size <= self._offset or not self._offset))
        earlier = set() if self._is_old or not self._offset else set(self._columns)
        self._is_old = False
        if is_same and size < self._offset:  # It is being written again, and is not whole yet.
            return False
        file.seek(max(0, self._offset - len(self._tail)))
        if is_same and file.read(len(self._tail)) == self._tail:
            return True
        self._read_header(header)
        self._rows_to_skip = max(self._rows, self._rows_to_skip)
        if not (earlier and earlier < set(self._columns)):
            self._rows_to_skip = 0
        self._head, self._tail, self._rows = header + first_row, b"", 0
        self._offset = file.seek(start)
        return self.is_log

    def _read_header(self, line: bytes) -> None:
        text = line.decode("utf-8-sig", "replace").replace("\0", "")
        self._separator = max(",;\t", key=text.count)
        self._columns = [cell.strip() for cell in self._cells(text)]
        keys = {column.lower() for column in self._columns}
        has_metric = os.path.basename(self.path) in USUAL_NAMES or any(map(METRIC.search, keys))
        self.is_log = has_metric and bool(keys & set(STEP_COLUMNS))
        self.is_log &= not keys & PER_SAMPLE_COLUMNS

    def _cells(self, text: str) -> list[str]:
        try:
            return next(csv.reader([text], delimiter=self._separator, skipinitialspace=True), [])
        except csv.Error:
            return []

    def _points(self, file: IO[bytes], is_whole: bool) -> Iterator[Point]:
        for line in file:
            if not (line.endswith(b"\n") or is_whole):
                return
            self._offset, self._tail = self._offset + len(line), line[-TAIL_BYTES:]
            self._rows += 1
            if self._rows > self._rows_to_skip and (point := self._point(line)):
                yield point

    def _point(self, line: bytes) -> Point | None:
        values, steps, prefix = {}, {}, ""
        cells = self._cells(line.decode(errors="replace"))
        for column, cell in zip(self._columns, cells):  # noqa: B905 (a row may be short)
            if column.lower() in SPLIT_COLUMNS and cell.strip().lower() in SPLITS:
                prefix = f"{cell.strip()}/"
            with suppress(ValueError):  # An empty cell or a word is no value.
                number = self._number(cell)
                if column.lower() in STEP_COLUMNS:
                    steps[column.lower()] = number
                elif column:
                    values[column] = number
        values = {prefix + name: value for name, value in values.items()}
        step = next((steps[column] for column in STEP_COLUMNS if column in steps), math.nan)
        return Point(int(step), values, self._written) if values and abs(step) < 2**62 else None

    def _number(self, cell: str) -> float:
        """Parse a cell as a number. A script may write `tensor(0.5)` or `50%` for one."""
        if wrapped := WRAPPED_NUMBER.fullmatch(cell.strip()):
            cell = wrapped[1] or wrapped[2] or ""
        return float(cell.replace(",", ".") if self._separator == ";" else cell)
