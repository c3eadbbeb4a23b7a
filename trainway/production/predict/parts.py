"""Inputs and results travel in numbered parts of JSON Lines, so nothing need fit in memory."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput
from trainway.core.files import require_room
from trainway.data.store.objects import read_sample_file
from trainway.execution.workers import chunks
from trainway.recipes.common.inputs import InputReader, Item
from trainway.recipes.registry import recipe_named


def reader_for(config: dict[str, Any]) -> type[InputReader]:
    """What reads the inputs of the packaged model with this `model.json`."""
    return recipe_named(config["recipe"]).reader_for(config)


def options_for(
    config: dict[str, Any], embeddings: bool, new_tokens: int | None, probabilities: bool = False
) -> dict[str, Any]:
    """`blank` is a row's answer before the model has given one."""
    columns = reader_for(config).answer_columns(config, embeddings)
    if new_tokens and "text" not in columns:
        raise BadInput("--new-tokens is for a language model that continues texts.")
    if probabilities and (embeddings or not has_probabilities(config)):
        raise BadInput(
            "--probabilities is for a built-in recipe's classifier, without --embeddings."
        )
    options = {"embeddings": embeddings, "new_tokens": new_tokens, "probabilities": probabilities}
    return options | {
        "blank": dict.fromkeys([*columns, *(["probabilities"] if probabilities else [])])
    }


def has_probabilities(config: dict[str, Any]) -> bool:
    """Whether the model can give each class's."""
    return bool(config.get("classes")) and "runtime" not in config


def write(inputs: InputReader, given: Sequence[str], folder: Path) -> int:
    """The count of items. Images go along, for a target that cannot see them."""
    far, count = inputs.target and not inputs.target.is_this_machine, 0
    items = (item for one in given for item in items_of(inputs, one))
    folder.mkdir(parents=True, exist_ok=True)
    for number, chunk in enumerate(chunks(items, inputs.items_per_part)):
        text = "".join(json.dumps(_portable(item) if far else item) + "\n" for item in chunk)
        require_room(folder, len(text), "A copy of the inputs")
        (folder / f"{number:08}.jsonl").write_text(text)
        inputs.progress("Reading the inputs", count := count + len(chunk), None)
    return count


def items_of(inputs: InputReader, given: str) -> Iterator[Item]:
    item = None
    for item in inputs.items(given):
        yield item
    if item is None:
        raise BadInput(f"{given} holds no {inputs.noun}.")


def _portable(item: Item) -> Item:
    if "path" not in item or item.get("there"):
        return item
    try:
        content = read_sample_file(item["path"])
    except OSError as error:
        return {"input": item["input"], "error": error.strerror}
    return {"input": item["input"], "bytes": base64.b64encode(content).decode()}


def rows_in(folder: Path) -> Iterator[dict[str, Any]]:
    for part in sorted(folder.glob("[0-9]*.jsonl")):
        yield from map(json.loads, part.read_bytes().splitlines())
