"""Dataset versions: their reports, what changed between them, and registering more."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Final

import streamlit as st

from app.web import address, common, markup, samples
from app.web.common import show_errors
from trainway.client.api import Client
from trainway.core.formatting import when

if TYPE_CHECKING:
    from trainway.data.report.previews import SamplePreview
    from trainway.data.store.difference import Difference
    from trainway.data.store.versions import Version

CHANGES: Final = ("added", "removed", "changed", "relabelled", "renamed", "moved")
LINES_OF_A_FACT = 4
RECENT_SECONDS = 3600  # for which the outcome of a registration is shown to every visitor


def show() -> None:
    client = Client()
    st.header("Datasets", anchor=False)
    by_name: dict[str, list[Version]] = {}
    for one in client.data.list(lambda damage: st.warning(markup.text(damage))):
        by_name.setdefault(one.name, []).insert(0, one)
    with st.expander("Register a dataset", expanded=not by_name):
        _register(client)
    with st.container():
        _show_registrations(client)
    if not by_name:
        return
    version = _choose(by_name)
    earlier = [one for one in by_name[version.name] if one.version < version.version]
    common.warnings(version.warnings, version.report.get("doubts", []))
    parts = {"Report": partial(_report, client, version)}
    if earlier:
        parts["Changes"] = partial(_changes, client, earlier, version)
        since = f"See what changed since version {earlier[0].version}"
        if address.get("tab") != "Changes":
            markup.show(markup.link(since, address.here(tab="Changes")))
    if version.skipped:
        rows = [(file["path"], file["reason"]) for file in version.skipped]
        parts["Skipped"] = partial(markup.long_table, ["File or row", "Reason"], rows, "skipped")
    address.tabs(parts)


def _choose(by_name: dict[str, list[Version]]) -> Version:
    given, _, number = address.get("dataset").partition(":")
    if given and not any(number in ("", str(one.version)) for one in by_name.get(given, [])):
        st.warning(
            markup.text(f"There is no dataset {address.get('dataset')}. It may have been deleted.")
        )
    name = given if given in by_name else next(iter(by_name))
    versions = {f"{name}:{one.version}": one for one in by_name[name]}

    def described(reference: str) -> str:
        one = versions[reference]
        size = f"{sum(one.splits.values()):,} samples" if one.splits else f"{one.files:,} files"
        return f"{one.version} · {size} · {when(one.created.timestamp())}"

    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.session_state["dataset"] = name
        st.selectbox(
            "Dataset",
            list(by_name),
            key="dataset",
            on_change=lambda: address.update(dataset=st.session_state["dataset"], since=None),
        )
        chosen = address.choice(
            "Version", "dataset", list(versions), next(iter(versions)), format_func=described
        )
        common.delete_button("dataset", chosen, "datasets")
    return versions[chosen]


def _report(client: Client, version: Version) -> None:
    facts, tables = client.data.report(version)
    facts |= {"Digest": version.digest[:16], "Warnings": None, "Skipped": None}
    left, right = common.two_columns()
    with left:
        markup.facts({title: _folded(value) for title, value in facts.items()})
        for columns, rows in tables:
            markup.long_table(columns, rows, columns[0].lower())
    if sheet := client.data.contact_sheet(version):
        caption = (
            "Samples of each class"
            if len(version.classes) <= 12
            else "Samples of the first 12 classes"
        )
        right.image(str(sheet), caption)


def _folded(value: object) -> object:
    """Fold a long fact's further lines away.

    A fact's further lines are a click away. The report keeps the first 200 examples of each.
    """
    lines = str(value).splitlines()
    if len(lines) <= LINES_OF_A_FACT:
        return value
    rest = lines[LINES_OF_A_FACT:]
    start = "\n".join(lines[:LINES_OF_A_FACT])
    return markup.joined([start, markup.folded(f"{len(rest):,} more examples", "\n".join(rest))])


def _changes(client: Client, earlier: list[Version], version: Version) -> None:
    by_number = {str(one.version): one for one in earlier}
    before = by_number[address.choice("Since version", "since", list(by_number), width=200)]
    found = _difference(
        version.name, before.version, version.version, before.digest + version.digest
    )
    for key in ("classes_added", "classes_removed"):
        if found[key]:
            st.info(markup.text(f"{key.replace('_', ' ').capitalize()}: {', '.join(found[key])}"))
    everything = []
    for kind in (kind for kind in CHANGES if found[kind]):
        changes = [_change(kind, entry) for entry in found[kind]]
        everything += [{"change": kind} | change for change in changes]
        st.subheader(f"{kind.title()}: {len(changes):,}", anchor=False)
        previews = partial(_previews, client, kind, before, version)
        if kind == "changed":  # Each is shown twice: as it was, and as it is.
            changes = [
                change | {"Version": one.version} for change in changes for one in (before, version)
            ]
        samples.gallery(
            changes, kind, previews, lambda change: {k: v for k, v in change.items() if k != "id"}
        )
    if everything:
        markup.download_rows(everything, "changes")
    else:
        st.caption("No sample differs. The versions differ only in how their files are read.")


@st.cache_resource(max_entries=4, show_spinner="Comparing the versions")
def _difference(name: str, first: int, second: int, digests: str) -> Difference:
    return Client().data.diff(name, first, second)


def _change(kind: str, entry: str | dict[str, str]) -> dict[str, object]:
    if isinstance(entry, str):
        return {"id": entry}
    if kind == "renamed":
        return {"id": entry["to"], "Was": entry["from"]}
    what = "label" if kind == "relabelled" else "split"
    return {"id": entry["id"], f"Old {what}": entry["from"], f"New {what}": entry["to"]}


def _previews(
    client: Client, kind: str, before: Version, after: Version, changes: Sequence[dict[str, Any]]
) -> list[SamplePreview]:
    """Load the sample of each change, and add its label to the change."""
    found = {
        (version.version, one.id): one
        for version in {"removed": [before], "changed": [before, after]}.get(kind, [after])
        for one in client.data.samples(version, {change["id"] for change in changes})
    }
    usual = before.version if kind == "removed" else after.version
    previews = [found[change.get("Version", usual), change["id"]] for change in changes]
    for change, one in zip(changes, previews, strict=True):
        if kind != "relabelled" and one.label:
            change["Label"] = one.label
    return previews


def _register(client: Client) -> None:
    with st.form("register", border=False):
        source = st.text_input("Folder, file or URL", help="As the server reaches it").strip()
        file = st.file_uploader("Or upload an archive or a table", key=common.upload_key("dataset"))
        columns = st.columns(3)
        name = (
            columns[0]
            .text_input("Name", help="With the name of a dataset, this is its next version.")
            .strip()
        )
        label = columns[1].text_input("Label column", placeholder="For a table").strip()
        group = columns[2].text_input("Group key", placeholder="Such as a patient's id").strip()
        if not st.form_submit_button("Register", type="primary"):
            return
    if not name or not (file or source):
        st.error("Give a name, and a source or an upload.")
        return
    with show_errors():
        where = str(client.data.keep_upload(file.name, file.getvalue())) if file else source
        settings = {"label": label or None, "group": group or None}
        client.operations.start("register", name, source=where, name=name, **settings)
        common.forget_uploads()
        address.update(registering=name)


def _answer(client: Client, arguments: dict[str, Any], answer: str) -> None:
    """Register a source again, with the answer to the question that stopped it."""
    overrides = [*arguments.get("overrides", []), answer]
    client.operations.start("register", arguments["name"], **arguments | {"overrides": overrides})
    address.update(registering=arguments["name"])


def _show_registrations(client: Client) -> None:
    """Show the registrations that are going on or have just ended, and open the one that this view began."""
    begun_here = address.get("registering")
    for operation in client.operations.list("register"):
        name, status = operation.arguments["name"], operation.status
        is_recent = time.time() - operation.started < RECENT_SECONDS
        if not (name == begun_here or status == "running" or is_recent):
            continue
        if status != "succeeded":
            st.markdown(markup.text(f"Registering {name}, since {when(operation.started)}"))
        if not (
            made := common.outcome_of(operation, partial(_answer, client, operation.arguments))
        ):
            continue
        reference = f"{name}:{made['version']}"
        if name == begun_here:
            address.go(
                "datasets", dataset=reference, **({"tab": "Changes"} if made["version"] > 1 else {})
            )
        if not address.get("dataset"):
            markup.show(markup.dataset_link(reference, f"{reference} has been registered."))
