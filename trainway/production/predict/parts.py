"""Inputs and results travel in numbered parts, so nothing need fit in memory.

A part is JSON Lines, or an Arrow file for rows that were read by column.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from trainway.core.errors import BadInput
from trainway.core.files import require_room
from trainway.data.store.objects import read_sample_file
from trainway.execution.workers import chunks
from trainway.models.config import ModelConfig
from trainway.models.predictions import Answer, Item, PredictionRow, PredictOptions, StoredOptions
from trainway.recipes.common.inputs import InputReader
from trainway.recipes.registry import recipe_named


def reader_for(config: ModelConfig) -> type[InputReader]:
    """Return the class that reads the inputs of the packaged model with this `model.json`."""
    return recipe_named(config["recipe"]).reader_for(config)


def require_supported(config: ModelConfig, options: PredictOptions) -> None:
    """Refuse, with a `BadInput`, the options that this model cannot follow."""
    reader = reader_for(config)
    if options.threshold is not None and not reader.has_threshold:
        raise BadInput("--threshold is for a detector.", code="predict.unsupported_option")
    if not 0 <= (options.threshold or 0) <= 1:
        cause = f"The threshold is {options.threshold}."
        raise BadInput(cause, "Give a score from 0 to 1.", code="predict.bad_threshold")
    columns = reader.answer_columns(config, options.embeddings)
    if options.new_tokens and "text" not in columns:
        raise BadInput(
            "--new-tokens is for a language model that continues texts.",
            code="predict.unsupported_option",
        )
    if options.probabilities and (options.embeddings or not reader.has_probabilities(config)):
        raise BadInput(
            "--probabilities is for a built-in recipe's classifier, without --embeddings.",
            code="predict.unsupported_option",
        )


def blank_answer(config: ModelConfig, options: PredictOptions) -> Answer:
    """Build a row's answer before the model has given one, with None in each of its columns."""
    columns = reader_for(config).answer_columns(config, options.embeddings)
    if options.probabilities:
        columns = [*columns, "probabilities"]
    return cast(Answer, dict.fromkeys(columns))


def stored_options(config: ModelConfig, options: PredictOptions) -> StoredOptions:
    """Put the options into the form that a job or a model's process is sent."""
    return options.to_json() | {"blank": blank_answer(config, options)}


def write(inputs: InputReader, given: Sequence[str], folder: Path) -> int:
    """Write the inputs as numbered parts, and return the count of items.

    Images go along, for a target that cannot see them.
    """
    far, count = inputs.target and not inputs.target.is_this_machine, 0
    items = (item for one in given for item in items_of(inputs, one))
    folder.mkdir(parents=True, exist_ok=True)
    if inputs.by_column:
        return _write_columns(inputs, items, folder)
    for number, chunk in enumerate(chunks(items, inputs.items_per_part)):
        text = "".join(json.dumps(_portable(item) if far else item) + "\n" for item in chunk)
        require_room(folder, len(text), "A copy of the inputs")
        (folder / f"{number:08}.jsonl").write_text(text)
        inputs.progress("Reading the inputs", count := count + len(chunk), None)
    return count


def _write_columns(inputs: InputReader, items: Iterator[Item], folder: Path) -> int:
    import pyarrow.feather  # noqa: PLC0415 (start-up time)

    def gather() -> Iterator[pyarrow.Table]:
        waiting, size = [], 0
        for item in items:
            waiting.append(item["rows"])
            if (size := size + len(item["rows"])) >= inputs.items_per_part:
                yield pyarrow.concat_tables(waiting)
                waiting, size = [], 0
        if waiting:
            yield pyarrow.concat_tables(waiting)

    count = 0
    for number, rows in enumerate(gather()):
        require_room(folder, rows.nbytes, "A copy of the inputs")
        pyarrow.feather.write_feather(rows, folder / f"{number:08}.arrow", "uncompressed")
        inputs.progress("Reading the inputs", count := count + len(rows), None)
    return count


def items_of(inputs: InputReader, given: str) -> Iterator[Item]:
    """Yield the items of one input, and refuse one that holds none."""
    item = None
    for item in inputs.items(given):
        yield item
    if item is None:
        raise BadInput(f"{given} holds no {inputs.noun}.", code="predict.no_inputs")


def _portable(item: Item) -> Item:
    """Put a file's bytes in place of its path, unless the file is on the target."""
    if "path" not in item or item.get("there"):
        return item
    try:
        content = read_sample_file(item["path"])
    except OSError as error:
        return {"input": item["input"], "error": error.strerror or str(error)}
    portable = item | {"bytes": base64.b64encode(content).decode()}
    del portable["path"]
    return portable


def items_in(folder: Path) -> Iterator[Item]:
    """Yield the items of a folder's parts, in order."""
    return cast("Iterator[Item]", rows_in(folder))


def rows_in(folder: Path) -> Iterator[PredictionRow]:
    """Yield the rows of a folder's parts, in order."""
    for part in sorted(folder.glob("[0-9]*.jsonl")):
        # One call for the whole part takes half as long as one for each line.
        yield from json.loads(b"[" + b",".join(part.read_bytes().splitlines()) + b"]")
