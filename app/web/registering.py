"""The form that registers a dataset, and how its registrations end."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import streamlit as st

from app.web import address, background, common, markup
from app.web.errors import MORE, show_errors
from app.web.markup import text
from trainway.client.api import Client
from trainway.core.formatting import when

if TYPE_CHECKING:
    from trainway.client.operations import Operation

RECENT_SECONDS = 3600  # for which the outcome of a registration is shown to every visitor
FIELDS = {
    "data.source": "Folder, file or URL",
    "data.name": "Name",
    "data.label": "Label column",
    "data.group": "Group key",
    "name": "Name",
}
HINTS = {
    "name": "An existing one gets its next version",
    "label": "For a table",
    "group": "Such as a patient's id",
}


def show(client: Client, is_first: bool) -> None:
    """Draw the form, which after a failure has all that was given, and then the registrations."""
    begun_here = client.operations.get("register", address.get("registering"))
    has_failed = bool(
        begun_here and begun_here.status == "failed" and not background.is_dismissed(begun_here)
    )
    with st.expander("Register a dataset", expanded=is_first or has_failed):
        _form(client, begun_here if has_failed else None)
    with st.container():
        for operation in client.operations.list("register"):
            _follow(client, operation)


def _form(client: Client, failed: Operation | None) -> None:
    earlier = failed.arguments if failed else {}
    was = earlier.get("source", "")
    is_upload = Path(was).is_relative_to(client.home / "uploads")

    def field(key: str, value: str | None, **options: Any) -> str:
        kept = common.kept("register", key, value)
        return st.text_input(FIELDS[f"data.{key}"], value or "", **kept, **options).strip()

    source = field("source", None if is_upload else was or None, help="As the server reaches it")
    files = common.uploads("Or upload an archive or a table", "dataset")
    if is_upload:
        st.caption(text(f"Unless you give another, this uses your upload {Path(was).name}."))
    with st.container(horizontal=True):
        given = {
            key: field(key, earlier.get(key), placeholder=hint) or None
            for key, hint in HINTS.items()
        }
    lines = "\n".join(earlier.get("overrides", []))
    example = "One KEY=VALUE on each line, like data.encoding=cp1250"
    more = st.text_area(
        MORE, lines, placeholder=example, height=68, **common.kept("register", lines)
    )
    if not st.button("Register", type="primary"):
        return
    source = str(files[0]) if files else source or (was if is_upload else "")
    if not (given["name"] and source):
        st.error("Give a name, and a source or an upload.")
        return
    with show_errors(FIELDS):
        if failed:  # It may have had another name.
            failed.note(background.DISMISSED, True)
        _start(client, source=source, overrides=client.specs.overrides({}, {}, more), **given)
        common.forget_uploads("dataset")
        st.rerun()


def _start(client: Client, **arguments: Any) -> None:
    client.operations.start("register", arguments["name"], **arguments)
    address.update(registering=arguments["name"])


def _follow(client: Client, operation: Operation) -> None:
    """Show a registration that is going on or has just ended, and open it if this view began it."""
    name, status = operation.arguments["name"], operation.status
    is_begun_here = name == address.get("registering")
    is_recent = time.time() - operation.started < RECENT_SECONDS
    if background.is_dismissed(operation) or not (
        is_begun_here or status == "running" or is_recent
    ):
        return
    if status == "running":
        st.markdown(text(f"Registering {name}, since {when(operation.started)}"))
    elif status == "failed":
        again = (
            None
            if is_begun_here
            else markup.link("Open it in the form", address.here(registering=name))
        )
        markup.show(markup.row(f"{name} was not registered, on {when(operation.started)}.", again))
    if not (made := background.outcome_of(operation, partial(_start, client), FIELDS)):
        return
    reference, is_new = f"{name}:{made['version']}", made.get("is_new", True)
    if is_begun_here:
        news = {"tab": "Changes"} if made["version"] > 1 else {}
        address.go("datasets", dataset=reference, **news if is_new else {"unchanged": reference})
    if not address.get("dataset"):
        outcome = "has been registered" if is_new else "was registered again, and is unchanged"
        markup.show(markup.dataset_link(reference, f"{reference} {outcome}."))
