"""Printing users' text to a terminal."""

import re
from typing import TextIO

from rich.console import Console

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def strip_control_codes(text: object) -> str:
    """Strip escape sequences and control characters from a text.

    Names and logs come from users' files, and must not steer the terminal.
    """
    return _CONTROL.sub("", str(text))


def console_for(file: TextIO) -> Console:
    """Create a console that prints text as it is, without markup or highlighting."""
    width = None if file.isatty() else 200
    return Console(
        file=file, markup=False, emoji=False, highlight=False, width=width, force_jupyter=False
    )


def print_message(console: Console, text: str) -> None:
    """Print one of a run's messages, in yellow if it is a warning."""
    console.print(
        strip_control_codes(text),
        style="yellow" if text.startswith("Warning") else None,
        soft_wrap=True,
    )
