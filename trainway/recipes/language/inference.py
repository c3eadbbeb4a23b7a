"""A language model that continues a text, or classifies it.

This file is copied into each packaged model, beside `model.json` and the files of Hugging Face's
`save_pretrained`.
"""

from __future__ import annotations

import json
import re
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas
    import torch

    from trainway.models.predictions import Answer

BATCH = 16
NEW_TOKENS, ANSWER_TOKENS = 40, 256  # of a continuation, and at most of a chat model's answer


def network_class(classifies: bool) -> Any:
    """Return the transformers class for a classifier or a generator, and silence its logging."""
    import transformers  # noqa: PLC0415 (start-up time)

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if classifies:
        return transformers.AutoModelForSequenceClassification
    return transformers.AutoModelForCausalLM


def encode(tokenizer: Any, texts: Sequence[str], length: int) -> list[list[int]]:
    """Tokenize texts as a classifier sees them. Training goes through here too."""
    rows = tokenizer(list(texts), truncation=True, max_length=length)["input_ids"]
    return [row or [tokenizer.pad_token_id] for row in rows]


def padded(rows: Sequence[Sequence[int]], filler: int) -> dict[str, torch.Tensor]:
    """Pad rows of tokens into `input_ids` and an `attention_mask`."""
    import torch  # noqa: PLC0415 (start-up time)

    width = max(map(len, rows))
    return {
        "input_ids": torch.tensor([[*row, *[filler] * (width - len(row))] for row in rows]),
        "attention_mask": torch.tensor([[1] * len(row) + [0] * (width - len(row)) for row in rows]),
    }


class LanguageModel:
    """A packaged language model or text classifier, loaded for prediction."""

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        import torch  # noqa: PLC0415 (start-up time)
        from transformers import AutoTokenizer  # noqa: PLC0415 (start-up time)

        config = json.loads(Path(folder, "model.json").read_text())
        self.classes: list[str] = config["classes"]
        self.length: int = config["sequence_length"]
        self.is_chat = config.get("task") == "chat"
        self.decider = runpy.run_path(str(Path(folder, "decisions.py")))["Decider"](config)
        self.device = device
        kind = network_class(bool(self.classes))
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        self.network = kind.from_pretrained(folder, dtype=torch.float32).to(device).eval()

    def log_probabilities(self, texts: Sequence[str]) -> Any:
        """Compute one row for each text, with a column for each class."""
        import torch  # noqa: PLC0415 (start-up time)

        batch = padded(encode(self.tokenizer, texts, self.length), self.tokenizer.pad_token_id)
        with torch.inference_mode():
            logits = self.network(**{k: v.to(self.device) for k, v in batch.items()}).logits
        return self.decider.log_probabilities(logits)

    def _prompt_tokens(self, prompt: str) -> list[int]:
        """Tokenize a prompt.

        For a chat model, a prompt is the user's message, or a JSON list of messages.
        """
        if not self.is_chat:
            return self.tokenizer(prompt, verbose=False)["input_ids"]
        is_list = re.match(r'\s*\[\s*\{\s*"(role|content)"\s*:', prompt)
        messages = json.loads(prompt) if is_list else [{"role": "user", "content": prompt}]
        text = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def generate(self, prompt: str, new_tokens: int | None = None) -> str:
        """Generate a continuation or an answer greedily. A long prompt loses its beginning."""
        import torch  # noqa: PLC0415 (start-up time)

        room = getattr(self.network.config, "max_position_embeddings", None) or 2**31
        usual = min(ANSWER_TOKENS, room // 2) if self.is_chat else NEW_TOKENS
        new_tokens = min(new_tokens or usual, room - 1)
        tokens = self._prompt_tokens(prompt) or [self.tokenizer.pad_token_id]
        given = torch.tensor([tokens[new_tokens - room :]], device=self.device)
        made = self.network.generate(
            given,
            attention_mask=torch.ones_like(given),
            max_new_tokens=new_tokens,
            do_sample=False,
            pad_token_id=self.tokenizer.pad_token_id,
        )
        return self.tokenizer.decode(made[0, given.shape[1] :], skip_special_tokens=True)

    def answers(self, texts: Sequence[str], new_tokens: int | None = None) -> list[Answer]:
        """Classify or continue each text."""
        if not self.classes:
            return [{"text": self.generate(text, new_tokens)} for text in texts]
        batches = (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))
        rows = (row for batch in batches for row in self.log_probabilities(batch))
        return [self.decider.answer(np.exp(row)) for row in rows]

    def predict(self, frame: pandas.DataFrame, params: Any = None) -> pandas.DataFrame:
        """Predict for MLflow. The column `text` holds the prompts, or the texts to classify."""
        import pandas  # noqa: PLC0415 (start-up time)

        return pandas.DataFrame(self.answers(list(frame["text"])))


load = _load_pyfunc = LanguageModel
