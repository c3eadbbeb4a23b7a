"""A first spec for texts or chats."""

from __future__ import annotations

from pathlib import Path

from trainway.core.formatting import size_text
from trainway.data.formats.columns import Tally
from trainway.data.formats.probe import is_text
from trainway.data.formats.table import Table
from trainway.data.sources.listing import is_about_the_data, split_of_folder
from trainway.recipes.common.suggestion import Draft, FoundData
from trainway.recipes.common.table_sample import TO_CLASSIFY, TableSample, is_prose
from trainway.recipes.language import chats

PAIRS = [("question", "answer"), ("instruction", "output"), ("instruction", "response")]
PAIRS += [("prompt", "response"), ("prompt", "answer"), ("input", "output")]
CLASSIFIER, GENERATOR = "distilbert/distilbert-base-uncased", "distilbert/distilgpt2"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS_ON_A_CPU = 20


def draft_for(found: FoundData) -> Draft | None:
    """Draft a spec for plain text, chats or labelled texts. Return None for a table of features."""
    source, has_gpu = found.source, found.has_gpu
    if not (sample := TableSample.read(found)):
        return _for_plain_text(found)
    if not found.label and (chat := _chat(found, sample.table, sample.tallies)):
        return chat
    useful = sample.useful_columns
    if len(useful) == 1 and not found.label:
        has = f"{sample.table.name} has texts in {useful[0]}, and no labels"
        return _generator(source, has, has_gpu, useful[0])
    features = [column for column in useful if column != sample.label_choices[0]]
    if len(features) == 1 and is_prose(sample.tallies[features[0]]):
        return _text_classifier(source, sample, features[0], has_gpu)
    return None


def _for_plain_text(found: FoundData) -> Draft:
    names = [name for name in found.listing if not is_about_the_data(name)]
    size = size_text(sum(found.listing[name].size for name in names if is_text(name)))
    draft = _generator(found.source, f"There are {size} of plain text", found.has_gpu)
    folders = {name.split("/")[-2] for name in names if "/" in name}
    if len([folder for folder in folders if not split_of_folder(folder)]) > 1:
        draft.inferred.append(f"Its folders are not taken for classes. {TO_CLASSIFY}")
    return draft


def _text_classifier(source: Path, sample: TableSample, text: str, has_gpu: bool) -> Draft:
    draft, name, label = Draft("language"), sample.table.name, sample.label_choices[0]
    draft.inferred.append(f"{name} has texts in {text}, and their classes in {label}.")
    draft.set("data.source", source)
    draft.set("data.text", text)
    sample.set_label(draft)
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


def _chat(found: FoundData, table: Table, tallies: dict[str, Tally]) -> Draft | None:
    draft, has_gpu = Draft("language"), found.has_gpu
    draft.set("data.source", found.source)
    pairs = (
        [table.column(name, "") for name in pair] for pair in PAIRS if all(map(table.has, pair))
    )
    pair = next((one for one in pairs if is_prose(tallies[one[0]])), None)
    if columns := chats.columns_in(table, found.data):
        where = " and ".join(str(name) for key, name in columns.items() if key != "task")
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
