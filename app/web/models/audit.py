"""The label audit: accepting or rejecting each suggestion, and retraining on the corrected data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import streamlit as st

from app.web import address, background, common, markup, samples
from app.web.errors import show_errors
from app.web.models.chosen import ChosenVersion
from trainway.client.api import Client
from trainway.core.formatting import counted

if TYPE_CHECKING:
    from trainway.client.operations import Operation
    from trainway.production.audit import AuditJson, SuspectJson

ACCEPT, REJECT = "Accept", "Reject"
PER_PAGE = 12
CORRECTED = "corrected version"  # The notes' other keys begin with `on `.


def show(client: Client, version: ChosenVersion) -> None:
    operation = client.operations.get("audit", version.subject)
    st.caption(
        "The audit finds the samples whose labels are most likely to be wrong. You decide on each."
    )
    label = "Audit again" if operation else "Audit the labels"
    if st.button(
        label,
        disabled=background.is_running(operation),
        type="secondary" if operation else "primary",
    ):
        decisions = operation.notes if operation else {}
        again = client.operations.start("audit", version.subject, model=version.reference)
        for key, decision in decisions.items():
            if key != background.DISMISSED:
                again.note(key, decision)
        st.rerun()
    if not (operation and (audit := background.outcome_of(operation))):
        return
    suspects = audit["suspects"]
    found = (
        f"{len(suspects):,} of the {audit['samples']:,} samples of {audit['dataset']} are suspect."
    )
    st.markdown(markup.text(f"{found} {audit['method']} The most doubtful come first."))
    if suspects:
        _summary(client, version, operation, audit)
        _gallery(client, operation, audit)
        notes = operation.notes
        markup.download_rows(
            [one | {"decision": notes.get(_key(one))} for one in suspects], "suspects"
        )


def _key(suspect: SuspectJson) -> str:
    return f"on {suspect['input']}"


def _names(label: str | list[str]) -> str:
    return label if isinstance(label, str) else ", ".join(label) or "none"


def _summary(
    client: Client, version: ChosenVersion, operation: Operation, audit: AuditJson
) -> None:
    notes = operation.notes
    accepted = {
        one["input"]: one["suggested"]
        for one in audit["suspects"]
        if notes.get(_key(one)) == ACCEPT
    }
    rejected = sum(notes.get(_key(one)) == REJECT for one in audit["suspects"])
    made = notes.get(CORRECTED)
    made = made if made and _is_kept(client, made) else {"labels": {}}
    # A correction that has been saved, and is no longer accepted, is taken back.
    taken_back = {
        one["input"]: one["label"] for one in audit["suspects"] if one["input"] in made["labels"]
    }
    is_saved = made["labels"] == accepted
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(f"**{len(accepted):,}** accepted and **{rejected:,}** rejected")
            label = f"Make a version with {counted(len(accepted), 'correction')}"
            is_asked = st.button(label, "save corrections", type="primary", disabled=is_saved)
        if is_asked:
            with show_errors():
                new = client.data.relabel(audit["dataset"], taken_back | accepted)
                name = f"{new.name}:{new.version}"
                operation.note(CORRECTED, {"name": name, "digest": new.digest, "labels": accepted})
                st.rerun()
        if is_saved and accepted:
            _offer_retraining(client, version, made["name"])
        else:
            st.caption("The corrections are applied to the dataset's newest version.")


def _offer_retraining(client: Client, version: ChosenVersion, dataset: str) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        markup.show(markup.dataset_link(dataset, f"Dataset {dataset} has the corrections"))
        is_asked = st.button(markup.text(f"Retrain on {dataset}"), type="primary")
    if is_asked:
        spec = client.specs.from_run(version.run_id)
        if set(spec.withheld) - {"data.source"}:  # The form shows what is not taken over.
            address.go("launch", run=version.run_id)
        common.launch("train", spec.path, [f"data.source={dataset}"])


def _is_kept(client: Client, made: dict[str, Any]) -> bool:
    """Tell whether the corrected version still exists. Another may have taken its number."""
    kept = {f"{one.name}:{one.version}": one.digest for one in client.data.list()}
    return made["name"] in kept and kept[made["name"]] == made.get("digest")


def _gallery(client: Client, operation: Operation, audit: AuditJson) -> None:
    page, notes = markup.paged(audit["suspects"], "suspects", PER_PAGE), operation.notes
    previews = client.data.samples(
        client.data.get(audit["dataset"]), [one["input"] for one in page]
    )

    def store(key: str) -> None:
        operation.note(key, st.session_state[key])

    with st.grid(min_column_width=190 if previews[0].image else 320, border=True):
        for suspect, preview in zip(page, previews, strict=True):
            facts = {"Label": _names(suspect["label"]), "Suggested": _names(suspect["suggested"])}
            with st.container(gap="xsmall"):
                markup.show(samples.sample(preview, facts | {"Score": f"{suspect['score']:.2f}"}))
                key = _key(suspect)
                st.session_state[key] = notes.get(key)
                st.segmented_control(
                    markup.text(f"Decision on {suspect['input']}"),
                    [ACCEPT, REJECT],
                    key=key,
                    required=True,  # or a double click would take the decision back
                    on_change=store,
                    args=(key,),
                    label_visibility="collapsed",
                )
