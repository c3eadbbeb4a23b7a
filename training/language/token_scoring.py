"""Scoring a model that generates, token by token."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from training.engine.moving import to_device
from training.language import chat, tokens
from training.language.task import IGNORED, next_token_batch, next_token_losses
from trainway.core.files import read_json
from trainway.evaluation import baselines
from trainway.evaluation.rows import Row, Scores
from trainway.recipes.language.inference import LanguageModel

TOKENS_AT_ONCE = 1024  # each takes a vocabulary's worth of floats


def score(model: LanguageModel, data: Path, rank: int, ranks: int) -> Iterator[Row]:
    """Yield the summed loss and the correct tokens of each of this rank's blocks or chats."""
    stream, index, is_cut = _tokenize(model, data)
    size = max(1, TOKENS_AT_ONCE // model.length)
    for start in range(rank * size, len(index), ranks * size):
        rows = tokens.rows_of(stream, index[start : start + size])
        batch = to_device(next_token_batch(rows, is_cut is not None), model.device)
        with torch.inference_mode():
            losses, right = next_token_losses(model.network, batch)
        counts = (batch["targets"] != IGNORED).sum(1).tolist()
        summed = zip(
            counts, losses.cpu().double().sum(1).tolist(), right.sum(1).tolist(), strict=True
        )
        for number, (count, loss, hits) in enumerate(summed, start):
            row: Row = {
                "id": number,
                "of": len(index),
                "tokens": count,
                "summed_loss": loss,
                "right": hits,
            }
            yield row if is_cut is None else row | {"truncated": bool(is_cut[number])}


def _tokenize(model: LanguageModel, data: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Tokenize packed data, and return the stream, its index, and whether each chat was truncated."""
    if read_json(data / "texts.json").get("task") != "chat":
        return *tokens.tokenize_blocks(model.tokenizer, data, model.length), None
    model.tokenizer.chat_template = model.tokenizer.chat_template or chat.PLAIN_TEMPLATE
    return chat.tokenize_chats(model.tokenizer, data, model.length)


def explain(model: LanguageModel, data: Path) -> dict[str, Scores]:
    """Score the baseline, which is done in the job since it needs the model's tokenizer."""
    predicted = _tokenize(model, data)[0][1:]
    return (
        {"baseline": baselines.unigram_baseline(predicted[predicted >= 0])}
        if predicted.max() >= 0
        else {}
    )
