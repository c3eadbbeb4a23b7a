"""A language model that continues a text, or classifies it.

This file is copied into each packaged model, beside `model.json` and the files of Hugging Face's
`save_pretrained`.
"""

from __future__ import annotations

import json
import os
import re
import runpy
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas
    import torch

    from trainway.models.predictions import Answer

BATCH = 16

# On a GPU, Transformers would download kernels from the Hub, and run that code.
os.environ.setdefault("USE_HUB_KERNELS", "NO")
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


def with_parsed_arguments(message: dict[str, Any]) -> dict[str, Any]:
    """Parse the arguments of a message's tool calls, which OpenAI writes as JSON in a string."""
    calls = []
    for call in message.get("tool_calls") or []:
        given = call["function"].get("arguments") or {}
        arguments = json.loads(given) if isinstance(given, str) else given
        calls.append(call | {"function": call["function"] | {"arguments": arguments}})
    if not calls:
        return message
    return message | {"content": message.get("content") or "", "tool_calls": calls}


def render_chat(tokenizer: Any, messages: Sequence[Any], **options: Any) -> str:
    """Write a chat with the tokenizer's template. Training goes through here too."""
    try:
        return tokenizer.apply_chat_template(messages, tokenize=False, **options)
    except TypeError:  # A few templates, such as DeepSeek's, take a call's arguments as a string.
        messages = deepcopy(messages)
        for call in (call for message in messages for call in message.get("tool_calls") or []):
            function = call["function"]
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
        return tokenizer.apply_chat_template(messages, tokenize=False, **options)


def chat_in(prompt: str) -> dict[str, Any]:
    """Parse a chat model's prompt into `messages` and any `tools`.

    It is the user's message, a JSON list of messages, or a JSON object with those two keys.
    """
    if re.match(r'\s*\[\s*\{\s*"(role|content)"\s*:', prompt):
        return {"messages": json.loads(prompt)}
    if re.match(r'\s*\{\s*"(messages|tools)"\s*:\s*\[', prompt):
        with suppress(ValueError):
            if "messages" in (chat := json.loads(prompt)):
                return chat
    return {"messages": [{"role": "user", "content": prompt}]}


def marked(answer: Answer, is_truncated: bool) -> Answer:
    """Mark an answer for which the model saw only a part of the text."""
    return {**answer, "truncated": True} if is_truncated else answer


class LanguageModel:
    """A packaged language model or text classifier, loaded for prediction."""

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        import torch  # noqa: PLC0415 (start-up time)
        from transformers import AutoTokenizer  # noqa: PLC0415 (start-up time)

        config = json.loads(Path(folder, "model.json").read_text())
        self.classes: list[str] = config["classes"]
        self.length: int = config["sequence_length"]
        self.is_chat = config.get("task") == "chat"
        self.learns_calls: bool = config.get("learns_calls", False)
        # Tokenizers differ in the spaces that they decode.
        ending = "".join(config.get("end_of_turn", "").split())
        self.end_of_turn = r"\s*".join(map(re.escape, ending))
        self.decider = runpy.run_path(str(Path(folder, "decisions.py")))["Decider"](config)
        self.device = device
        # H100 and later prefer cuDNN's attention, which plans anew for each width of batch.
        torch.backends.cuda.enable_cudnn_sdp(False)
        kind = network_class(bool(self.classes))
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        # The Hub's kernels would be chosen for the host, before the model moves.
        network = kind.from_pretrained(folder, dtype=torch.float32, use_kernels=False)
        self.network = network.to(device).eval()

    def log_probabilities(self, texts: Sequence[str]) -> Any:
        """Compute one row for each text, with a column for each class."""
        import torch  # noqa: PLC0415 (start-up time)

        batch = padded(encode(self.tokenizer, texts, self.length), self.tokenizer.pad_token_id)
        with torch.inference_mode():
            logits = self.network(**{k: v.to(self.device) for k, v in batch.items()}).logits
        return self.decider.log_probabilities(logits)

    def are_truncated(self, texts: Sequence[str]) -> list[bool]:
        """Tell for each text whether it is cut before it is classified or embedded."""
        return [len(row) > self.length for row in encode(self.tokenizer, texts, self.length + 1)]

    def _prompt_tokens(self, prompt: str) -> list[int]:
        if not self.is_chat:
            return self.tokenizer(prompt, verbose=False)["input_ids"]
        chat = chat_in(prompt)
        messages = chat["messages"]
        if self.learns_calls:
            messages = list(map(with_parsed_arguments, messages))
        text = render_chat(
            self.tokenizer, messages, tools=chat.get("tools"), add_generation_prompt=True
        )
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def generate(self, prompt: str, new_tokens: int | None = None) -> str:
        """Generate a continuation or an answer greedily. A long prompt loses its beginning."""
        return self._continue(prompt, new_tokens)["text"] or ""

    def _continue(self, prompt: str, new_tokens: int | None) -> Answer:
        import torch  # noqa: PLC0415 (start-up time)

        room = getattr(self.network.config, "max_position_embeddings", None) or 2**31
        usual = min(ANSWER_TOKENS, room // 2) if self.is_chat else NEW_TOKENS
        new_tokens = min(new_tokens or usual, room - 1)
        tokens = self._prompt_tokens(prompt) or [self.tokenizer.pad_token_id]
        given = torch.tensor([tokens[new_tokens - room :]], device=self.device)

        def has_ended(rows: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
            text = self.tokenizer.decode(rows[0, given.shape[1] :])
            return torch.tensor([bool(re.search(self.end_of_turn, text))], device=rows.device)

        made = self.network.generate(
            given,
            attention_mask=torch.ones_like(given),
            max_new_tokens=new_tokens,
            do_sample=False,
            pad_token_id=self.tokenizer.pad_token_id,
            stopping_criteria=[has_ended] if self.end_of_turn else None,
        )[0, given.shape[1] :].tolist()
        if self.is_chat and made[-1] in np.ravel(self.network.generation_config.eos_token_id):
            made.pop()
        # Some templates write a tool call with special tokens.
        text = self.tokenizer.decode(made, skip_special_tokens=not self.learns_calls)
        if self.end_of_turn:
            text = re.split(rf"\s*{self.end_of_turn}", text)[0]
        return marked({"text": text}, given.shape[1] < len(tokens))

    def answers(self, texts: Sequence[str], new_tokens: int | None = None) -> list[Answer]:
        """Classify or continue each text."""
        if not self.classes:
            return [self._continue(text, new_tokens) for text in texts]
        batches = (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))
        return [
            marked(self.decider.answer(np.exp(row)), is_cut)
            for batch in batches
            for row, is_cut in zip(
                self.log_probabilities(batch), self.are_truncated(batch), strict=True
            )
        ]

    def predict(self, frame: pandas.DataFrame, params: Any = None) -> pandas.DataFrame:
        """Predict for MLflow. The column `text` holds the prompts, or the texts to classify."""
        import pandas  # noqa: PLC0415 (start-up time)

        answers = pandas.DataFrame(self.answers(list(frame["text"])))
        if "truncated" in answers:
            answers["truncated"] = answers["truncated"].notna()
        return answers


load = _load_pyfunc = LanguageModel
