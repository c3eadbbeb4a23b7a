"""Dataset versions: their reports, and what changed between them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Final

import streamlit as st

from app.web import address, common, dialogs, markup, registering, samples
from trainway.client.api import Client
from trainway.core.formatting import when

if TYPE_CHECKING:
    from trainway.data.report.previews import SamplePreview
    from trainway.data.store.difference import Difference
    from trainway.data.store.versions import Version

CHANGES: Final = ("added", "removed", "changed", "relabelled", "renamed", "moved")
LINES_OF_A_FACT = 4


def show() -> None:
    client = Client()
    st.header("Datasets", anchor=False)
    by_name: dict[str, list[Version]] = {}
    for one in client.data.list(lambda damage: st.warning(markup.text(damage))):
        by_name.setdefault(one.name, []).insert(0, one)
    registering.show(client, is_first=not by_name)
    if not (by_name and (version := _choose(by_name))):
        return
    if address.get("unchanged") == f"{version.name}:{version.version}":
        st.info(
            markup.text(
                f"This is the same data as {address.get('unchanged')}, so no version was made."
            )
        )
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


def _choose(by_name: dict[str, list[Version]]) -> Version | None:
    asked = address.get("dataset")
    name, _, number = (asked or next(iter(by_name))).partition(":")
    versions = {f"{name}:{one.version}": one for one in by_name.get(name, [])}
    usual = next(iter(versions), None)

    def described(reference: str) -> str:
        one = versions[reference]
        size = f"{sum(one.splits.values()):,} samples" if one.splits else f"{one.files:,} files"
        return f"{one.version} · {size} · {when(one.created.timestamp())}"

    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.session_state["dataset"] = name if versions else None
        st.selectbox(
            "Dataset",
            list(by_name),
            key="dataset",
            on_change=lambda: address.update(dataset=st.session_state["dataset"], since=None),
        )
        choose = address.existing if number not in ("", "latest") else address.choice
        if versions and (
            chosen := choose("Version", "dataset", list(versions), usual, format_func=described)
        ):
            dialogs.delete_button("dataset", chosen, "datasets")
            return versions[chosen]
    markup.warn_of_missing(f"dataset {asked}")
    return None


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
        st.caption(
            "No sample differs. The versions differ only in their files' names, order or unused "
            "columns, or in how those are read."
        )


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
