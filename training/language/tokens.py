"""Tokenizing documents into one stream of tokens, with an index of the samples in it."""

from __future__ import annotations

import json
import zlib
from array import array
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from trainway.core.errors import BadInput
from trainway.recipes.language.inference import encode

# A sample is `length` tokens from `start` on.
INDEX = np.dtype(
    [("start", "<i8"), ("length", "<i4"), ("label", "<i4"), ("split", "S5"), ("draw", "<i8")]
)
CHARACTERS_AT_ONCE = 4_000_000


class Document(TypedDict):
    """One line of a packed `documents.jsonl`. `whole` is true of a row, and not of a paragraph."""

    id: str
    label: str | list[str]
    text: str
    whole: bool
    split: str
    draw: int


def read_documents(folder: Path) -> Iterator[Document]:
    with (folder / "documents.jsonl").open() as lines:
        yield from map(json.loads, lines)


def _passages(documents: Iterator[Document]) -> Iterator[tuple[str, bool]]:
    """Yield the texts to tokenize, and whether each is a whole document.

    A file's paragraphs are joined again, since a tokenizer may read a line's end differently at the
    end of a text.
    """
    for (_, whole), group in groupby(documents, lambda d: (d["id"].rpartition("#")[0], d["whole"])):
        parts, size = [], 0
        for document in group:
            parts.append(document["text"])
            size += len(document["text"])
            if whole or size > CHARACTERS_AT_ONCE:
                yield "".join(parts), whole
                parts, size = [], 0
        if parts:
            yield "".join(parts), whole


def tokenize_blocks(tokenizer: Any, folder: Path, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Tokenize each split as one stream, cut so that every token but its first is predicted exactly once."""
    tokens, index = array("i"), []
    # Where a prompt begins with a start token, as Llama's does, so must what the model learns from.
    opening = [t for t in tokenizer("a")["input_ids"][:1] if t == tokenizer.bos_token_id]
    for split in sorted({document["split"] for document in read_documents(folder)}):
        first = len(tokens)
        for text, whole in _passages(d for d in read_documents(folder) if d["split"] == split):
            tokens.extend(opening)
            tokens.extend(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
            if whole and tokenizer.eos_token_id is not None:
                tokens.append(tokenizer.eos_token_id)
        if len(tokens) - first < 2:
            raise BadInput(
                f"The {split} split has fewer than two tokens.", code="training.too_few_tokens"
            )
        for start in range(first, len(tokens) - 1, length):
            block = tokens[start : start + length + 1]
            index.append((start, len(block), 0, split, zlib.crc32(block)))
    return np.frombuffer(tokens, np.int32), np.array(index, INDEX)


def tokenize_labelled(
    tokenizer: Any, folder: Path, length: int, classes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Tokenize each document as one sample with its class, and return the stream and its index."""
    tokens, index = array("i"), []
    documents = read_documents(folder)
    numbers = {label: number for number, label in enumerate(classes)}
    while batch := list(islice(documents, 1000)):
        rows = encode(tokenizer, [document["text"] for document in batch], length)
        for document, row in zip(batch, rows, strict=True):
            number = 0 if isinstance(document["label"], list) else numbers[document["label"]]
            index.append((len(tokens), len(row), number, document["split"], document["draw"]))
            tokens.extend(row)
    return np.frombuffer(tokens, np.int32), np.array(index, INDEX)


def rows_of(tokens: np.ndarray, entries: np.ndarray) -> list[list[int]]:
    """Return the tokens of each of these entries of the index."""
    return [tokens[entry["start"] : entry["start"] + entry["length"]].tolist() for entry in entries]
