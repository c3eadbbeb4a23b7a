"""Printing a command's result, for a program or for a person."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TextIO

from rich import box
from rich.cells import cell_len
from rich.table import Table

from trainway.core.console import console_for, print_message, strip_control_codes

MIN_SENTENCE_WIDTH = 30


class Output:
    """A command's output: results on standard output, and messages on standard error."""

    def __init__(self, stdout: TextIO, as_json: bool = False) -> None:
        self.stdout, self.as_json = stdout, as_json
        self.out, self.err = console_for(stdout), console_for(sys.stderr)

    @property
    def can_ask(self) -> bool:
        """Whether a person is at a terminal to answer a question."""
        return not self.as_json and sys.stdin.isatty() and sys.stderr.isatty()

    def result(self, value: Any, show: Callable[[], object] = lambda: None) -> None:
        """Print `value` as JSON under `--json`, and otherwise call `show`."""
        if self.as_json:
            print(json.dumps(value, indent=1), file=self.stdout, flush=True)
        else:
            show()

    def line(self, text: str) -> None:
        print(strip_control_codes(text), file=self.stdout, flush=True)

    def news(self, text: str) -> None:
        """Print a message on standard error."""
        print_message(self.err, text)

    def table(
        self,
        columns: Sequence[str],
        rows: Iterable[Sequence[object]],
        empty: str = "",
        ends_in_sentences: bool = False,
    ) -> None:
        """Print a table, or `empty` if it has no rows.

        With `ends_in_sentences`, the last column wraps where the table would be too wide.
        """
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in columns:
            table.add_column(strip_control_codes(column))
        for row in rows:
            table.add_row(*("" if cell is None else strip_control_codes(cell) for cell in row))
        # Too wide for the terminal, rows run on as they are: a cut id or path is of no use.
        unbounded = self.out.options.update_width(10_000)
        needed = self.out.measure(table, options=unbounded).maximum
        if ends_in_sentences and needed > self.out.width:
            last = table.columns[-1]
            others = needed - max(cell_len(str(cell)) for cell in (last.header, *last.cells))
            last.width, last.overflow = max(MIN_SENTENCE_WIDTH, self.out.width - others), "fold"
            needed = others + last.width
        width, self.out.width = self.out.width, max(self.out.width, needed)
        self.out.print(table if table.rows else empty)
        self.out.width = width

    def fields(self, values: dict[str, object]) -> None:
        """Print names and values, unwrapped so that links and paths can be copied."""
        shown = {name: str(value) for name, value in values.items() if value not in (None, "")}
        width = max(map(len, shown)) + 2
        for name, text in shown.items():
            self.line(f"{name:{width}}" + text.strip().replace("\n", "\n" + " " * width))
