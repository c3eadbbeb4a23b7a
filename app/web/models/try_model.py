"""Trying a model on images, a text, a chat, one row or a whole table."""

from __future__ import annotations

import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import streamlit as st

from app.web import address, common, markup, samples
from app.web.markup import box, muted
from app.web.models.chosen import ChosenVersion
from trainway.client.api import Client
from trainway.core.errors import BadInput
from trainway.core.tables import flat_cells

if TYPE_CHECKING:
    from trainway.client.models import ModelInputs
    from trainway.models.predictions import PredictionRow

File = tuple[str, bytes]
Predict = Callable[[Sequence[File]], list["PredictionRow"]]
MAX_UPLOAD_MEGABYTES = 100
CLASSES_SHOWN = 10


def show(client: Client, version: ChosenVersion) -> None:
    inputs = client.models.inputs(version.reference)

    def predict(files: Sequence[File]) -> list[PredictionRow]:
        return _predict_files(
            version.reference, version.subject, tuple(files), inputs.has_probabilities
        )

    if inputs.kind == "images":
        _images(client, inputs, predict)
        return
    typed = {"text": ("Type a text", _text), "chat": ("Chat", _chat), "table": ("One row", _row)}
    label, form = typed.get(inputs.kind, ("", None))
    if inputs.kind == "table" and not inputs.features:  # Only a script knows its columns.
        form = None
    if form and address.buttons("Input", "input", [label, "Upload a file"]) == label:
        form(inputs, predict, version.subject)
    else:
        _files(predict, "A table" if inputs.kind == "table" else "Files")


@st.cache_resource(max_entries=8, ttl=3600, show_spinner="Predicting")
def _predict_files(
    reference: str, subject: str, files: tuple[File, ...], probabilities: bool
) -> list[PredictionRow]:
    """Predict on uploaded files.

    What was typed is written to a file too, so that it is never taken for a path or an address.
    """
    with tempfile.TemporaryDirectory() as folder:
        names = {}
        for number, (name, content) in enumerate(files):
            suffix = "".join(PurePosixPath(name.replace("\0", "")).suffixes[-2:])[-20:]
            (path := Path(folder, f"upload-{number}-{suffix}")).write_bytes(content)
            names[str(path)] = name

        def renamed(text: Any) -> Any:
            for path in (path for path in names if isinstance(text, str) and path in text):
                text = text.replace(path, names[path])
            return text

        try:
            with Client().predicted(reference, list(names), probabilities=probabilities) as (
                rows,
                _,
            ):
                return [row | {"input": renamed(row["input"])} for row in rows()]
        except BadInput as error:
            raise BadInput(renamed(error.cause), error.advice, code=error.code) from None


def _ask_for_files(label: str) -> list[File]:
    files = st.file_uploader(
        label, accept_multiple_files=True, max_upload_size=MAX_UPLOAD_MEGABYTES, key=f"try: {label}"
    )
    return [(file.name, file.getvalue()) for file in files]


def _answer(row: PredictionRow) -> object:
    if row.get("error"):
        return markup.joined([markup.badge("unreadable", "red"), row["error"]], " ")
    notes = [f"unknown {name}" for name in row.get("unknown") or ()]
    if row.get("truncated"):
        notes.append("truncated")
    if notes:
        plain = _answer(row | {"unknown": None, "truncated": None})
        return markup.joined([*(markup.badge(note, "orange") for note in notes), plain], " ")
    answer = row["label"] if "label" in row else ", ".join(row.get("labels") or ()) or "no label"
    if "text" in row:
        return box("lines", row["text"])
    probabilities = row.get("probabilities") or {}
    if not probabilities and (probability := row.get("probability")) is not None:
        probabilities = {str(answer): probability}
    return markup.joined(
        [box("score", markup.shown(answer)), samples.probability_bars(probabilities, CLASSES_SHOWN)]
    )


def _boxes(row: Mapping[str, Any]) -> object:
    """Count a detector's boxes by class. A mask's picture names its classes itself."""
    if "boxes" not in row:
        return None
    counts = Counter(one["label"] for one in row["boxes"]).most_common()
    return box("score", ", ".join(f"{count} {name}" for name, count in counts) or "Nothing found")


def _images(client: Client, inputs: ModelInputs, predict: Predict) -> None:
    if not (files := _ask_for_files("Images")):
        return
    rows = predict(files)
    if len(rows) != len(files):  # as from an archive of images
        _table(rows)
        return
    cards, are_scenes = [], False
    for (name, content), row in markup.paged(
        list(zip(files, rows, strict=True)), "images", samples.PER_PAGE
    ):
        drawn = None if row.get("error") else inputs.draw_answer(content, row)
        picture, are_scenes = drawn or client.data.thumbnail(content), are_scenes or bool(drawn)
        cards.append(
            box(
                "card sample",
                picture and samples.image(picture, name),
                muted(name),
                _boxes(row) if drawn else box("", _answer(row)),
            )
        )
    markup.show(box("cards scenes" if are_scenes else "cards roomy", *cards))
    markup.download_rows(rows, "predictions")


def _files(predict: Predict, label: str) -> None:
    if files := _ask_for_files(label):
        _table(predict(files))


def _table(rows: list[PredictionRow]) -> None:
    if unreadable := sum(bool(row.get("error")) for row in rows):
        st.warning(
            f"{unreadable:,} of {len(rows):,} inputs could not be read. The column `error` says why."
        )
    markup.download_rows(rows, "predictions")
    page = [flat_cells(row) for row in markup.paged(rows, "rows")]
    keys = list({key: None for row in page for key, value in row.items() if value is not None})
    heads = [key.replace("probabilities.", "probability of ", 1) for key in keys]
    markup.table(heads, ([_cell(key, row.get(key)) for key in keys] for row in page))


def _cell(key: str, value: object) -> object:
    return f"{value:.1%}" if key.startswith("probabilit") and isinstance(value, float) else value


def _predict_one(predict: Predict, cells: Mapping[str, object]) -> PredictionRow:
    try:
        return predict([("input.jsonl", json.dumps(cells).encode())])[0]
    except BadInput as error:
        cause = re.sub(r"input\.jsonl(#1|, line 1)?", "this input", error.cause)
        raise BadInput(cause, error.advice, code=error.code) from None


def _text(inputs: ModelInputs, predict: Predict, subject: str) -> None:
    typed = st.text_area("Text", **common.kept(subject))
    st.button("Predict", type="primary")  # Leaving the field is what sends it.
    if typed.strip():
        markup.show(box("card", _answer(_predict_one(predict, {inputs.text_column: typed}))))


def _chat(inputs: ModelInputs, predict: Predict, subject: str) -> None:
    messages = st.session_state.setdefault(f"chat with {subject}", [])
    transcript = st.container()
    if typed := st.chat_input("Your message"):
        asked = [*messages, {"role": "user", "content": typed}]
        row = _predict_one(predict, {inputs.text_column: asked})
        if row.get("error"):
            raise BadInput(row["error"], code="predict.unreadable_input")
        messages[:] = [*asked, {"role": "assistant", "content": row["text"]}]
    for message in messages:
        with transcript.chat_message(message["role"]):
            markup.show(box("lines", message["content"] or muted("(an empty answer)")))
    st.button("Start a new chat", on_click=messages.clear, disabled=not messages)


def _row(inputs: ModelInputs, predict: Predict, subject: str) -> None:
    cells: dict[str, object] = {}
    with st.grid(min_column_width=190):
        for name, kind in inputs.features.items():
            label, usual = markup.text(name), (inputs.example or {}).get(name)
            kept = common.kept(subject, name)
            # Only a field that starts empty can be emptied, so the usual value comes through its key.
            first = usual if usual is None else float(usual) if kind == "number" else str(usual)
            st.session_state.setdefault(kept["key"], first)
            if kind == "number":
                cells[name] = st.number_input(
                    label, value=None, format="%g", placeholder="Missing", **kept
                )
            elif kind == "category":
                known = list(dict.fromkeys(filter(None, [*inputs.categories.get(name, []), first])))
                cells[name] = st.selectbox(
                    label, known, None, placeholder="Missing", accept_new_options=True, **kept
                )
            else:
                hint = "Like 2024-01-31" if kind == "date" else "Missing"
                cells[name] = st.text_input(label, None, placeholder=hint, **kept)
    st.caption(
        "The form starts with typical values. An empty field is a missing value, and a category "
        "that is not offered can be typed."
    )
    if st.button("Predict", type="primary"):
        markup.show(box("card", _answer(_predict_one(predict, cells))))
