"""Scoring and predicting with a packaged language model, or with an export, which needs no torch."""

# ruff: noqa: PLC0415 (an export needs no torch)

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from training.classification.results import classification_row, decider_of
from training.engine.observations import observation, sample_numbers
from training.engine.scoring import OnnxSource, Scoring
from training.language import tokens
from trainway.core.files import read_json
from trainway.evaluation.drift_reference import Observation
from trainway.evaluation.rows import Row, Scores
from trainway.models.predictions import Answer, Item, PredictOptions
from trainway.recipes.language.inference import (
    BATCH,
    LanguageModel,
    chat_in,
    encode,
    marked,
    padded,
)

if TYPE_CHECKING:
    from trainway.spec.model import Spec

REFERENCE_SAMPLES = 500
LISTED = ('[{"content": ', '{"messages": [')  # how the reader of inputs writes messages


def score(model: LanguageModel, data: Path, rank: int, ranks: int) -> Iterator[Row]:
    """Yield the result row of each of this rank's texts, or of its blocks of tokens."""
    if not model.classes:
        from training.language import token_scoring

        yield from token_scoring.score(model, data, rank, ranks)
        return
    documents = list(tokens.read_documents(data))
    for start in range(rank * BATCH, len(documents), ranks * BATCH):
        batch = documents[start : start + BATCH]
        table = model.log_probabilities([document["text"] for document in batch])
        for document, row in zip(batch, table, strict=True):
            yield classification_row(document["id"], document["label"], row, decider_of(model))


def explain(model: LanguageModel, data: Path) -> dict[str, Scores]:
    """Return the baseline's scores, for a model that generates."""
    from training.language import token_scoring

    return {} if model.classes else token_scoring.explain(model, data)


def predict(model: LanguageModel, items: list[Item], options: PredictOptions) -> list[Answer]:
    """Return each text's class, continuation or embedding."""
    texts = model_inputs(model, items)
    if not (options.embeddings or model.classes):
        return model.answers(texts, *filter(None, [options.new_tokens]))
    answers: list[Answer]
    if options.embeddings:
        answers = [{"embedding": row} for row in _embeddings(model, texts)]
    else:
        batches = (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))
        rows = (row for batch in batches for row in np.exp(model.log_probabilities(batch)))
        answers = [decider_of(model).answer(row, options.probabilities) for row in rows]
    if not (texts and hasattr(model, "are_truncated")):  # An earlier release packaged it.
        return answers
    return list(map(marked, answers, model.are_truncated(texts)))


def model_inputs(model: LanguageModel, items: list[Item]) -> list[str]:
    return [item["text"] for item in items]


def _embeddings(model: LanguageModel, texts: list[str]) -> list[list[float]]:
    """Embed each text as the mean of the last hidden states, without padding."""
    import torch

    batch = padded(encode(model.tokenizer, texts, model.length), model.tokenizer.pad_token_id)
    batch = {name: part.to(model.device) for name, part in batch.items()}
    with torch.inference_mode():
        states, mask = model.network.base_model(**batch)[0], batch["attention_mask"][..., None]
        return ((states * mask).sum(1) / mask.sum(1)).tolist()


def sampled_items(model: LanguageModel, data: Path, count: int) -> Iterator[Item]:
    """Yield some of the packed texts, as `predict` would read them: a row, a line, or a chat's prompt."""
    is_chat, texts = read_json(data / "texts.json").get("task") == "chat", []
    for document in tokens.read_documents(data):
        if is_chat:
            texts.append(_last_question(json.loads(document["text"])["messages"]))
        elif document["whole"] or model.classes:
            texts.append(document["text"])
        else:
            texts += filter(str.strip, document["text"].splitlines())
    return ({"text": texts[number]} for number in sample_numbers(len(texts), count))


def _last_question(messages: list[dict[str, str]]) -> str:
    return next((one["content"] for one in reversed(messages) if one["role"] == "user"), "")


def observe(model: LanguageModel, items: list[Item]) -> Iterator[Observation]:
    """Yield each text's length, embedding and any class, for drift.

    Nothing is generated. Of a list of messages, the user's last one counts.
    """
    texts = model_inputs(model, items)
    if getattr(model, "is_chat", False):
        texts = [
            _last_question(chat_in(t)["messages"]) if t.startswith(LISTED) else t for t in texts
        ]
    for start in range(0, len(texts), BATCH):
        batch = texts[start : start + BATCH]
        answers = model.answers(batch) if model.classes else [{}] * len(batch)
        for text, answer, row in zip(batch, answers, _embeddings(model, batch), strict=True):
            yield observation({"length": len(text.strip())}, answer, row)


def cross_validate(
    model: Any, spec: Spec, package: Path, data: Path
) -> tuple[list[str], np.ndarray, str]:
    from training.language import audit

    return audit.cross_validate(model, spec, package, data)


def onnx_source(model: Any, into: Path) -> OnnxSource:
    from training.language import export

    return export.onnx_source(model, into)


SCORING = Scoring(
    # A transformer's residual stream has outliers that 8 bits cannot hold.
    quantized_operators=("MatMul", "Gemm"),
    score=score,
    predict=predict,
    observe=observe,
    sampled_items=sampled_items,
    reference_samples=REFERENCE_SAMPLES,
    cross_validate=cross_validate,
    explain=explain,
    model_inputs=model_inputs,
    onnx_source=onnx_source,
)
