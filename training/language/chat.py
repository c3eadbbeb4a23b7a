"""From chats to tokens, through the tokenizer's chat template.

In the stream, a token that the model must not learn to predict is stored as its complement, `~token`.
"""

from __future__ import annotations

import json
import re
from array import array
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import TemplateError

from training.language.tokens import INDEX, read_documents
from trainway.core.errors import BadInput
from trainway.recipes.language.chats import Message, is_learnt

# For a model that has none of its own.
PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message['content'] }}"
    "{{ eos_token if message['role'] == 'assistant' else '' }}{{ '\\n' }}{% endfor %}"
)
# Private-use characters, which mark the answers in a rendering.
OPEN, CLOSE = "\U000f0000", "\U000f0001"
ANSWER = re.compile(f"{OPEN}(.*?){CLOSE}", re.S)


def encode(tokenizer: Any, messages: list[Message], first: int = 0) -> tuple[list[int], list[bool]]:
    """Tokenize a chat, and mark the tokens of the assistant's messages from number `first` on.

    An answer includes the special token that ends it, or the model would never stop.

    Raises:
        ValueError: If the template refuses the chat, or changes its answers.
    """
    marked = [
        message
        | {"content": re.sub(r"(?s)\S(?:.*\S)?", rf"{OPEN}\g<0>{CLOSE}", message["content"])}
        if number >= first and is_learnt(message)
        else message
        for number, message in enumerate(messages)
    ]
    try:
        text, with_marks = (
            tokenizer.apply_chat_template(one, tokenize=False) for one in (messages, marked)
        )
    except TemplateError as error:
        raise ValueError(f"the chat template refuses it: {error}") from None
    found = list(ANSWER.finditer(with_marks))
    if not found or ANSWER.sub(r"\1", with_marks) != text:
        raise ValueError("the chat template rewrites its answers, so they cannot be found")
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    tokens, (starts, ends) = encoded["input_ids"], np.array(encoded["offset_mapping"]).T
    special, is_answer = _special_tokens(tokenizer), np.zeros(len(tokens), bool)
    for number, match in enumerate(found):
        start = match.start() - 2 * number  # Each earlier answer has had two marks.
        end = start + len(match[1])
        ending = next(
            (n for n in np.flatnonzero(ends > end) if text[starts[n] : ends[n]].strip()), None
        )
        if ending is not None and tokens[ending] in special:
            end = ends[ending]
        is_answer |= (ends > start) & (starts < end)
    return tokens, is_answer.tolist()


def _special_tokens(tokenizer: Any) -> set[int]:
    return set(tokenizer.all_special_ids) | set(tokenizer.added_tokens_decoder)


def tokenize_chats(
    tokenizer: Any, folder: Path, length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tokenize packed chats, and return the stream, its index, and whether each chat was truncated.

    In the index, `label` counts the answers' tokens.
    """
    stream, index, is_cut = array("i"), [], []
    for document in read_documents(folder):
        try:
            tokens, is_answer = encode(tokenizer, **json.loads(document["text"]))
        except ValueError as error:
            raise BadInput(
                f"{document['id']} cannot be used: {error}.", code="training.unusable_chat"
            ) from None
        is_cut.append(len(tokens) > length + 1 and any(is_answer[length + 1 :]))
        count = min(length + 1, max(n for n, learnt in enumerate(is_answer, 1) if learnt))
        index.append(
            (len(stream), count, sum(is_answer[1:count]), document["split"], document["draw"])
        )
        stream.extend(
            t if learnt else ~t for t, learnt in zip(tokens[:count], is_answer, strict=False)
        )
    return np.frombuffer(stream, np.int32), np.array(index, INDEX), np.array(is_cut)
