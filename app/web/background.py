"""Work that goes on in the background: its progress, its questions and its errors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import streamlit as st

from app.web import common, dialogs, errors
from app.web.markup import text
from trainway.core.errors import Question, TrainwayError

if TYPE_CHECKING:
    from trainway.client.operations import Operation

DISMISSED = "dismissed"


def ask(question: Question, key: str, action: str = "Answer") -> str | None:
    """Draw a question about the data, and return the chosen override once it is submitted."""
    with st.form(f"question {key} {question.setting}"):
        st.warning(text(question.cause))
        answer = st.radio(
            "Which is it?",
            list(question.answers),
            index=None,
            format_func=lambda line: text(f"If {question.answers[line]}: {line}"),
        )
        if not st.form_submit_button(action, type="primary"):
            return None
        if not answer:
            st.error("Choose one.")
        return answer


def outcome_of(
    operation: Operation | None,
    start_again: Callable[..., object] | None = None,
    fields: errors.Fields | None = None,
) -> Any:
    """Return an operation's result once it has one. Until then, draw its progress or its error.

    Args:
        operation: If there is one.
        start_again: Is called with its arguments and the answer among their `overrides`, if it has
            stopped at a question.
        fields: Of the form that has started it.
    """
    if operation is None or is_dismissed(operation):
        return None
    if operation.status == "running":
        _follow(operation)
        return None
    try:
        return operation.result()
    except TrainwayError as error:
        if not (start_again and isinstance(error, Question)):
            errors.show(error, fields)
        elif answer := ask(error, operation.folder.name):
            overrides = [*operation.arguments.get("overrides", []), answer]
            start_again(**operation.arguments | {"overrides": overrides})
            st.rerun()
    if st.button("Dismiss", f"dismiss {operation.folder.name}"):
        operation.note(DISMISSED, True)
        st.rerun()
    return None


def _follow(operation: Operation) -> None:
    @st.fragment(run_every=1)
    def progress() -> None:
        if operation.status != "running":
            dialogs.redraw_unless_open()
        now = operation.progress
        common.progress_bar(now.label, now.done, now.total)
        st.caption("This goes on if you close the tab. Come back to this page for the result.")

    progress()


def is_running(operation: Operation | None) -> bool:
    return operation is not None and operation.status == "running"


def is_dismissed(operation: Operation) -> bool:
    return DISMISSED in operation.notes
