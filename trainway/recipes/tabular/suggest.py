"""A first spec for a table, for texts or for chats."""

from __future__ import annotations

from itertools import islice
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.formatting import size_text
from trainway.data.formats import columns, table_files
from trainway.data.formats.columns import Tally
from trainway.data.formats.table import Table, key_of
from trainway.data.labels.label_cells import USUAL_COLUMNS
from trainway.data.sources.listing import (
    Listing,
    is_about_the_data,
    split_named_in,
    split_of_folder,
)
from trainway.data.splits.split_columns import has_usual_name
from trainway.recipes.common.suggestion import Draft, Guess
from trainway.recipes.language import chats, texts
from trainway.recipes.tabular.tables import task_for
from trainway.spec.model import Data

ROWS_READ = 2000
LABEL_NAMES = (*USUAL_COLUMNS, "y", "outcome", "sentiment")
PAIRS = [("question", "answer"), ("instruction", "output"), ("instruction", "response")]
PAIRS += [("prompt", "response"), ("prompt", "answer"), ("input", "output")]
CLASSIFIER, GENERATOR = "distilbert/distilbert-base-uncased", "distilbert/distilgpt2"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS_ON_A_CPU = 20
TO_CLASSIFY = (
    "To classify texts, put them in a table, with a column for the text and one for the label."
)


def draft_for(source: Path, listing: Listing, has_gpu: bool, label: str | None) -> Draft:
    names = [name for name in listing if not is_about_the_data(name)]
    tables = table_files.without_secondary(filter(table_files.is_table, names))
    if not tables and not (label and len(names) == 1):
        size = size_text(sum(listing[name].size for name in names if texts.is_text(name)))
        draft = _generator(source, f"There are {size} of plain text", has_gpu)
        folders = {name.split("/")[-2] for name in names if "/" in name}
        if len([folder for folder in folders if not split_of_folder(folder)]) > 1:
            draft.inferred.append(f"Its folders are not taken for classes. {TO_CLASSIFY}")
        return draft
    name = min(tables or names, key=lambda name: (split_named_in(name) != "train", name))
    table = table_files.read_table(Path(listing[name].path), name, label or "")
    rows = [row for _, row in islice(table.rows, ROWS_READ)]
    if not rows:
        raise BadInput(f"{name} has no rows.")
    tallies = columns.tally_columns(rows, table.columns)
    if not label and (chat := _chat(source, table, tallies, has_gpu)):
        return chat
    useful = [c for c in texts.text_candidates(table, None) if tallies[c].present] or table.columns
    if len(useful) == 1 and not label:
        return _generator(
            source, f"{name} has texts in {useful[0]}, and no labels", has_gpu, useful[0]
        )
    choices = [table.column(label, "--label")] if label else _likely_labels(useful, tallies)
    features = [column for column in useful if column != choices[0]]
    if len(features) == 1 and _is_prose(tallies[features[0]]):
        draft = _text_classifier(source, name, features[0], choices[0], has_gpu)
    else:
        draft = _tabular(source, name, choices[0], tallies[choices[0]])
    if not label and key_of(choices[0]) not in LABEL_NAMES:
        draft.guesses.append(Guess("label", "Which column is to be predicted?", choices))
        draft.set("data.label", choices[0], "The column to predict. This is a guess: check it.")
    return draft


def _is_prose(tally: Tally) -> bool:
    return tally.words >= 2 * tally.present and tally.share("date") < 0.5


def _likely_labels(names: list[str], tallies: dict[str, Tally]) -> list[str]:
    """One that is called like a label, and then from the last on, since tables end with it."""

    def unlikeliness(name: str) -> tuple[bool, bool, int]:
        kind, _ = columns.kind_of(name, tallies[name])
        is_unfit = kind in ("ignore", "text", "date") or has_usual_name(name)
        is_free_text = (
            _is_prose(tallies[name]) and len(tallies[name].distinct) > tallies[name].present / 2
        )
        return key_of(name) not in LABEL_NAMES, is_unfit or is_free_text, -names.index(name)

    return sorted(names, key=unlikeliness)


def _tabular(source: Path, name: str, label: str, tally: Tally) -> Draft:
    draft, task = Draft("tabular"), task_for(Data(source="any"), tally)
    draft.inferred.append(
        f"{name} is a table. Predicting {label} from the other columns is {task}."
    )
    draft.set("data.source", source)
    draft.set("data.label", label, "The column to predict.")
    draft.set("model.name", "boosting", "Gradient-boosted trees. Their settings go in model.args.")
    return draft


def _text_classifier(source: Path, name: str, text: str, label: str, has_gpu: bool) -> Draft:
    draft = Draft("language")
    draft.inferred.append(f"{name} has texts in {text}, and their classes in {label}.")
    draft.set("data.source", source)
    draft.set("data.text", text)
    draft.set("data.label", label, "The column to predict.")
    draft.set("model.name", CLASSIFIER, "Or any Hugging Face model. It is downloaded once.")
    draft.set("train.epochs", 3)
    draft.set("train.sequence_length", 128, "Longer texts are cut at this many tokens.")
    _keep_short(draft, has_gpu, 5 * STEPS_ON_A_CPU)
    return draft


def _generator(source: Path, found: str, has_gpu: bool, column: str | None = None) -> Draft:
    draft = Draft("language")
    draft.inferred.append(f"{found}, so the model learns to continue such text.")
    draft.set("data.source", source)
    if column:
        draft.set("data.text", column)
    draft.set("model.name", GENERATOR, "Or any Hugging Face model. It is downloaded once.")
    draft.set("train.epochs", 1)
    draft.set("train.sequence_length", 512 if has_gpu else 128, "The tokens in a sample.")
    _keep_short(draft, has_gpu, STEPS_ON_A_CPU)
    return draft


def _chat(source: Path, table: Table, tallies: dict[str, Tally], has_gpu: bool) -> Draft | None:
    draft = Draft("language")
    draft.set("data.source", source)
    pairs = (
        [table.column(name, "") for name in pair] for pair in PAIRS if all(map(table.has, pair))
    )
    pair = next((one for one in pairs if _is_prose(tallies[one[0]])), None)
    if found := chats.columns_in(table, Data(source="any")):
        where = " and ".join(value for key, value in found.items() if key != "task")
    elif pair and not table.has("label"):
        where = " and ".join(pair)
        draft.set("data.prompt", pair[0])
        draft.set("data.completion", pair[1], "The model learns only these.")
    else:
        return None
    draft.inferred.append(
        f"{table.name} has chats in {where}, so a chat model learns their answers."
    )
    draft.set("model.name", CHAT_MODEL, "Or any Hugging Face chat model. It is downloaded once.")
    draft.set("model.lora", True, "Trains small adapters, and not all weights.")
    draft.set("train.epochs", 2)
    draft.set("train.lr", 0.0005)
    if not has_gpu:
        draft.set("train.batch_size", 2, "Small, since each chat takes up to 1 GB of memory.")
    _keep_short(draft, has_gpu, STEPS_ON_A_CPU)
    return draft


def _keep_short(draft: Draft, has_gpu: bool, steps: int) -> None:
    if not has_gpu:
        draft.inferred.append(
            f"There is no GPU here, so the first run takes at most {steps} steps."
        )
        draft.set("train.max_steps", steps, "Keeps a first run short. Remove it to train in full.")
