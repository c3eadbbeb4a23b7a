"""Choosing a spec to start from."""

from __future__ import annotations

from functools import partial

import streamlit as st

from app.web import address, background, common, markup
from app.web.errors import show_errors
from trainway.client.api import Client
from trainway.core.errors import Question

WAYS = "Preset", "My data", "Upload a spec", "Earlier run", "File on the server"


def choose_spec(client: Client, flow: str = "train") -> str | None:
    """Draw the ways to choose a spec, and return the chosen one's name or file, if any."""
    usual = "Earlier run" if address.get("run") else "Preset"
    way = address.choice(
        "Start from", "start", WAYS, usual, st.segmented_control, required=True, wrap=True
    )
    if way == "Preset":
        presets = sorted(
            client.specs.presets(),
            key=lambda name: (not name.endswith(f"-{flow}"), name != "digits"),
        )
        return address.existing("Preset", "preset", presets)
    if way == "My data":
        return _from_data(client)
    if way == "Upload a spec":
        files = common.uploads("Spec", "spec", type=["yaml", "yml", "json"], max_upload_size=1)
        return client.specs.from_upload(files[0].name, files[0].read_bytes()) if files else None
    if way == "File on the server":
        path = address.text_input("Spec file", "file", placeholder="pets.yaml").strip()
        return client.specs.from_file(path) if path else None
    rows = (
        row for row in client.runs.search() if row["flow"] in ("train", "retrain", "sweep", "scale")
    )
    names = {row.id: f"{row['name']} · {row.id}" for row in rows}
    asked = address.get("run")
    if asked and not client.runs.exists(asked):
        with show_errors():
            record = (found := client.runs.linked(asked)).record
            names = {asked: f"{record.title or record.name} · {found.id} · {record.user}"} | names
    if not names:
        st.caption("Nothing has run here yet.")
        return None
    # The first stays the default while this page is open, though a newer run may appear.
    usual = st.session_state.setdefault("earlier run", next(iter(names)))
    usual = usual if usual in names else next(iter(names))
    if not (run_id := address.existing("Run", "run", list(names), usual, format_func=names.get)):
        if client.runs.exists(asked):
            st.warning(markup.text(f"The run {asked} has no spec of its own to start from."))
        return None
    spec = client.specs.from_run(run_id)
    if spec.withheld:
        st.warning(
            "This run comes from another home, so these settings are not taken over. Give your "
            "own in the fields, or under **More settings**."
        )
        markup.long_table(["Setting", "Its value there"], list(spec.withheld.items()), "withheld")
    return spec.path


def _from_data(client: Client) -> str | None:
    """Ask for data, and return the file of the spec that `trainway init` would write for it."""
    was = address.get("data")
    named = st.text_input("Folder or file on the server", was, **common.kept("data", was)).strip()
    files = common.uploads("Or upload an archive of images, a table, texts or a script", "data")
    if st.button("Look at the data"):
        if files or named:
            source = client.specs.from_file(files[0] if files else named)
            client.operations.start("init", source, source=source, answers={})
            common.forget_uploads("data")
            address.update(data=source)
            st.rerun()
        st.error("Name a folder or a file, or upload one.")
    source = address.get("data")
    operation = client.operations.get("init", source)
    start = partial(client.operations.start, "init", source)
    if not (operation and (found := background.outcome_of(operation, start))):
        return None
    if not (question := Question.from_details(found.get("question") or {})):
        st.info(markup.text(" ".join(found["inferred"])))
    for guess in found["guesses"]:
        guessed = guess["choices"][0]
        answer = st.selectbox(guess["question"], guess["choices"], help="The first is a guess.")
        if answer != guessed:
            answers = operation.arguments["answers"] | {guess["key"]: answer}
            start(**operation.arguments | {"answers": answers})
            st.rerun()
    if question:
        if override := background.ask(question, source):
            overrides = [*operation.arguments.get("overrides", []), override]
            start(**operation.arguments | {"overrides": overrides})
            st.rerun()
        return None
    with st.expander("The suggested spec", expanded=True):
        markup.preformatted(found["text"])
        st.download_button("Download", found["text"], f"{found['name']}.yaml", on_click="ignore")
    return client.specs.from_upload(f"{found['name']}.yaml", found["text"].encode())
