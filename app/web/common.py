"""What the pages share: errors, starting a run once, warnings, deleting, and work in the background."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app.web import address, markup
from app.web.markup import text
from trainway.client.api import Client
from trainway.core.errors import Question, TrainwayError
from trainway.core.formatting import size_text

if TYPE_CHECKING:
    from trainway.client.operations import Operation

LOOPBACK = "127.0.0.1"
WARNINGS_SHOWN = 3
LEAST_COLUMN_PIXELS = 440


@contextmanager
def show_errors() -> Iterator[None]:
    """Show an error from the block on the page, in place of a traceback."""
    try:
        yield
    except TrainwayError as error:
        st.error("  \n".join([*map(text, error.cause.splitlines()), _with_commands(error.advice)]))
    except OSError as error:
        st.error(text(f"{error.filename or 'The system reports'}: {error.strerror or error}."))


def _with_commands(advice: str) -> str:
    """Escape advice as Markdown, but for the commands that it has in backticks."""
    parts = re.split(r"(`trainway [^`\n]*`)", advice)
    return "".join(f" {part} " if number % 2 else text(part) for number, part in enumerate(parts))


def launch(flow: str, spec: str, overrides: Sequence[str] = ()) -> None:
    """Start a run and open it. A double click starts one, since its id is kept until it is shown."""
    client = Client()
    ids = st.session_state.setdefault("run ids", {})
    run_id = ids.setdefault(f"{flow} {spec} {overrides}", client.runs.new_id())
    with show_errors(), st.spinner("Starting"):
        address.go("runs", run=client.deployments.launch(flow, spec, list(overrides), run_id).id)


def forget_run_ids() -> None:
    st.session_state.pop("run ids", None)


def server(name: str) -> str | None:
    """Return a server's URL as this visitor reaches it."""
    url = Client().servers().get(name)
    visited = urlsplit(f"//{st.context.headers.get('host', LOOPBACK)}").hostname or LOOPBACK
    return url and url.replace(f"//{LOOPBACK}:", f"//{visited}:", 1).removesuffix("/api")


def warnings(texts: Sequence[str], doubts: Sequence[str] = ()) -> None:
    """Show warnings.

    `doubts`, such as leaks, all stand out. Of many other warnings, the rest are a click away.
    """
    if doubts:
        lines = "".join(f"\n- {text(doubt)}" for doubt in doubts)
        st.error(f"**Scores on this data may be too good.**{lines}", icon="⚠️")
    others = [one for one in texts if one not in doubts]
    if others:
        st.warning("\n".join(f"- {text(one)}" for one in others[:WARNINGS_SHOWN]))
    if rest := others[WARNINGS_SHOWN:]:
        with st.expander(f"{len(rest):,} more of {len(others):,} warnings"):
            markup.preformatted("\n".join(rest))


def ask_for_owner(owner: str | None, key: str, subject: str = "This version") -> list[str] | None:
    """Have the visitor type the name of a colleague who owns a model.

    Returns:
        The owners that are named, which are none for one's own model; or None until it is typed.
    """
    if not owner:
        return []
    st.warning(text(f"{subject} belongs to {owner}. Their run will show what you did."))
    typed = st.text_input("To go on, type their name", key=f"owner to {key}")
    return [owner] if typed.strip() == owner else None


def delete_button(
    kind: str, name: str, page: str, label: str = "Delete", owner: str | None = None
) -> None:
    """Draw a button that lists what would go, asks, deletes, and then leaves for `page`.

    A colleague who is the `owner` must be named first.
    """

    @st.dialog(f"Delete this {kind}?")
    def confirm() -> None:
        if (named := ask_for_owner(owner, f"delete {name}")) is None:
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

    if st.button(label, key=f"delete {kind} {name}"):
        confirm()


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
        return answer if st.form_submit_button(action, type="primary") else None


def outcome_of(
    operation: Operation | None, on_answer: Callable[[str], object] | None = None
) -> Any:
    """Return an operation's result once it has one. Until then, draw its progress or its error.

    With `on_answer`, a question is asked, and that is called with the chosen override.
    """
    if operation is None:
        return None
    if operation.status != "running":
        with show_errors():
            try:
                return operation.result()
            except Question as question:
                if not on_answer:
                    raise
                if answer := ask(question, operation.folder.name):
                    on_answer(answer)
                    st.rerun()
        return None

    @st.fragment(run_every=1)
    def progress() -> None:
        if operation.status != "running":
            st.rerun()
        now = operation.progress
        progress_bar(now.label, now.done, now.total)
        st.caption("This goes on if you close the tab. Come back to this page for the result.")

    progress()
    return None


def is_running(operation: Operation | None) -> bool:
    return operation is not None and operation.status == "running"


def progress_bar(label: str, done: int, total: int | None, more: str = "") -> None:
    words = f"{label}: {done:,} of {total:,}{more}" if total else label
    st.progress(min(1.0, done / total) if total else 0.0, text(words))


def two_columns() -> tuple[DeltaGenerator, DeltaGenerator]:
    """Make two containers: side by side in a wide window, and one below the other in a narrow one."""
    grid = st.grid(2, min_column_width=LEAST_COLUMN_PIXELS, gap="large")
    return grid.container(), grid.container()


def upload_key(name: str) -> str:
    """Return the key for a form's uploader, which `forget_uploads` empties."""
    return f"{name} {st.session_state.get('uploads used', 0)}"


def forget_uploads() -> None:
    """Empty the uploaders. An upload that stayed in its form would win over a path that is typed later."""
    st.session_state["uploads used"] = st.session_state.get("uploads used", 0) + 1
