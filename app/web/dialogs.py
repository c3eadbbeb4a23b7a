"""Dialogs, which stay open while the page behind them changes.

Whatever is hard to undo asks in one, since another button may take the place of a clicked one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import streamlit as st

from app.web import address, markup
from app.web.errors import show_errors
from app.web.markup import text
from trainway.client.api import Client
from trainway.core.formatting import size_text

OPEN, DRAWN = "open dialog", "dialog was drawn"
Look = Literal["primary", "secondary"]


def button(
    label: str, title: str, body: Callable[[], object], key: str, look: Look = "secondary"
) -> None:
    """Draw a button that opens a dialog."""
    st.button(
        label, f"open {key}", on_click=st.session_state.update, args=({OPEN: key},), type=look
    )
    if st.session_state.get(OPEN) == key:
        st.session_state[DRAWN] = True
        st.dialog(text(title), on_dismiss=_forget)(lambda: body())()


def close() -> None:
    """Close the open dialog, and draw the page again."""
    _forget()
    st.rerun()


def redraw_unless_open() -> None:
    """Draw the whole page again, unless a dialog is open, whose field could lose the focus.

    Closing a dialog draws the page anyway.
    """
    if OPEN not in st.session_state:
        st.rerun()


def _forget() -> None:
    st.session_state.pop(OPEN, None)


@contextmanager
def closing_orphans() -> Iterator[None]:
    """Forget the open dialog if the page that the block draws no longer has it."""
    st.session_state[DRAWN] = False
    yield
    if not st.session_state[DRAWN]:
        _forget()


def confirm(
    label: str,
    question: str,
    consequence: str,
    action: str,
    act: Callable[[list[str]], object],
    *,
    key: str,
    look: Look = "secondary",
    owner: str | None = None,
) -> None:
    """Draw a button that asks the `question`, and calls `act` when `action` is clicked.

    The colleague who is the champion's `owner` must be named first, and `act` gets that name.
    """

    def body() -> None:
        st.markdown(text(consequence))
        named = _ask_for_owner(owner, key, "The champion")
        if st.button(text(action), f"confirm {key}", type="primary"):
            with show_errors(), st.spinner("One moment"):
                if named is None:
                    st.error(text(f"Type {owner} to go on."))
                    return
                act(named)
                close()

    button(label, question, body, key, look)


def _ask_for_owner(owner: str | None, key: str, subject: str) -> list[str] | None:
    """Have the visitor type the name of a colleague who owns a model.

    Returns:
        The owners that are named, which are none for one's own model; or None until it is typed.
    """
    if not owner:
        return []
    st.warning(text(f"{subject} belongs to {owner}. Their run will show what you did."))
    typed = st.text_input("To go on, type their name", key=f"owner to {key}")
    return [owner] if typed.strip() == owner else None


def delete_button(kind: str, name: str, page: str, owner: str | None = None) -> None:
    """Draw a button that lists what would go, asks, deletes, and then leaves for `page`.

    A colleague who is the `owner` must be named first.
    """
    key = f"delete {kind} {name}"

    def body() -> None:
        if (named := _ask_for_owner(owner, key, "This version")) is None:
            return
        with show_errors():
            deletion = Client().delete(kind, name, dry_run=True, owner=named)
            st.markdown(text(f"Deleting {deletion.subject} removes:"))
            rows = (
                (one.where, one.what, size_text(one.bytes) if one.bytes else "")
                for one in deletion.items
            )
            markup.table(["From", "What", "Size"], rows)
            for note in deletion.notes:
                st.caption(text(note))
            if st.button("Delete for good", type="primary"):
                with st.spinner("Deleting"):
                    deletion.carry_out()
                address.go(page)

    button("Delete", f"Delete this {kind}?", body, key)
