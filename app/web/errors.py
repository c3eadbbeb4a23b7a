"""Errors on a page, in the words of its form."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import streamlit as st

import trainway
from app.web.markup import text
from trainway.core.errors import TrainwayError

Fields = Mapping[str, str]  # a form's labels, by the setting or the flag that each stands for
MORE = "More settings"
VALUE = r"[^\s']+?(?=[.,;]?(?:\s|$))"
OVERRIDE = re.compile(rf"`trainway [^`]*`|--set (?:'([^']*)'|({VALUE}))")


@contextmanager
def show_errors(fields: Fields | None = None) -> Iterator[None]:
    """Show an error from the block on the page, in place of a traceback."""
    try:
        yield
    except TrainwayError as error:
        show(error, fields)
    except OSError as error:
        st.error(text(f"{error.filename or 'The system reports'}: {error.strerror or error}."))


def show(error: TrainwayError, fields: Fields | None = None) -> None:
    """Show an error. Given a form's `fields`, it names those in place of settings and flags."""
    lines, advice = error.cause.splitlines(), error.advice
    if fields is not None:
        if error.code == trainway.InvalidSpec.code:  # Its first line names a file or a command.
            lines = lines[1:] or lines
        lines, advice = [reword(line, fields) for line in lines], reword(advice, fields)
    st.error("  \n".join([*map(text, lines), _with_commands(advice)]))


def reword(message: str, fields: Fields) -> str:
    """Put a form's labels in place of the settings and flags in a message."""

    def place(match: re.Match[str]) -> str:
        if not (line := match[1] or match[2]):
            return match[0]
        return line if line.partition("=")[0] in fields else f"{line} under “{MORE}”"

    message = OVERRIDE.sub(place, message)
    for key, label in fields.items():
        quoted, pattern = f"“{label}”", re.escape(key)
        message = re.sub(rf"^\s*{pattern} = (.*?): ", rf"{quoted} is \1: ", message)
        if "." in key or key.startswith("--"):  # `name` is also a word.
            message = re.sub(rf"(?<!\S){pattern}=({VALUE})", rf"\1 in {quoted}", message)
            message = re.sub(rf"(?<!\S){pattern}(?![\w-]|\.\w)", quoted, message)
    return message


def _with_commands(advice: str) -> str:
    """Escape advice as Markdown, but for the commands that it has in backticks."""
    parts = re.split(r"(`trainway [^`\n]*`)", advice)
    return "".join(f" {part} " if number % 2 else text(part) for number, part in enumerate(parts))
