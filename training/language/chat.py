"""From chats to tokens, through the tokenizer's chat template.

In the stream, a token that the model must not learn to predict is stored as its complement, `~token`.
"""

from __future__ import annotations

import json
import re
from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import TemplateError

from training.language.tokens import INDEX, read_documents
from trainway.core.errors import BadInput
from trainway.recipes.language.chats import Message, is_learnt
from trainway.recipes.language.inference import render_chat

# For a model that has none of its own.
PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message['content'] }}"
    "{{ eos_token if message['role'] == 'assistant' else '' }}{{ '\\n' }}{% endfor %}"
)
# Private-use characters, which mark the answers in a rendering.
OPEN, CLOSE = "\U000f0000", "\U000f0001"
ANSWER = re.compile(f"{OPEN}(.*?){CLOSE}", re.S)
REWRITTEN = "the chat template rewrites its answers, so they cannot be found"
# The turns with which a template is tried.
QUESTION: Message = {"role": "user", "content": "Why?"}
REPLY: Message = {"role": "assistant", "content": "Because"}
CALL: Message = {
    "role": "assistant",
    "content": "",
    "tool_calls": [
        {"id": "123456789", "type": "function", "function": {"name": "ask", "arguments": {}}}
    ],
}

Render = Callable[..., str]
Span = tuple[int, int]  # of characters


def encode(
    tokenizer: Any,
    messages: list[Message],
    first: int = 0,
    tools: list[dict[str, Any]] | None = None,
    learns_calls: bool = False,
) -> tuple[list[int], list[bool]]:
    """Tokenize a chat, and mark the tokens of the assistant's messages from number `first` on.

    An answer includes what ends its turn, or the model would never stop.

    Raises:
        ValueError: If the template refuses the chat, changes its answers or omits its tool calls.
    """
    render = partial(_render, tokenizer, tools=tools)
    learnt = [n for n, one in enumerate(messages) if n >= first and is_learnt(one)]
    calls = [n for n in learnt if learns_calls and "tool_calls" in messages[n]]
    text = render(messages)
    spans = _answer_spans(render, messages, set(learnt) - set(calls), text)
    spans += [_call_span(render, messages, number, text) for number in calls]
    if not spans:
        raise ValueError(REWRITTEN)
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    tokens, (starts, ends) = encoded["input_ids"], np.array(encoded["offset_mapping"]).T
    special, is_answer = _special_tokens(tokenizer), np.zeros(len(tokens), bool)
    for start, end in spans:
        ending = next(
            (n for n in np.flatnonzero(ends > end) if text[starts[n] : ends[n]].strip()), None
        )
        if ending is not None and tokens[ending] in special:
            end = ends[ending]
        elif ending is not None and text.startswith(closing := closing_text(tokenizer), end):
            end += len(closing)
        is_answer |= (ends > start) & (starts < end)
    return tokens, is_answer.tolist()


def _render(tokenizer: Any, messages: list[Message], **options: Any) -> str:
    try:
        return render_chat(tokenizer, messages, **options)
    except (TemplateError, TypeError) as error:
        raise ValueError(f"the chat template refuses it: {error}") from None


def _answer_spans(
    render: Render, messages: list[Message], numbers: set[int], text: str
) -> list[Span]:
    """Find where the content of these messages is in the chat's `text`."""
    marked = [
        message
        | {"content": re.sub(r"(?s)\S(?:.*\S)?", rf"{OPEN}\g<0>{CLOSE}", message["content"])}
        if number in numbers
        else message
        for number, message in enumerate(messages)
    ]
    with_marks = render(marked)
    if ANSWER.sub(r"\1", with_marks) != text:
        raise ValueError(REWRITTEN)
    found = enumerate(ANSWER.finditer(with_marks))  # Each earlier answer has had two marks.
    return [(match.start() - 2 * n, match.end() - 2 * n - 2) for n, match in found]


def _call_span(render: Render, messages: list[Message], number: int, text: str) -> Span:
    """Find where a turn with tool calls is in the chat's `text`, without what ends the turn.

    Each template writes calls in its own way, so the turn is compared with a plain answer.
    """
    before, message, after = messages[:number], messages[number], messages[number + 1 :]
    calls = [
        call | {"function": call["function"] | {"name": OPEN}} for call in message["tool_calls"]
    ]
    renamed = message | {"tool_calls": calls}
    name = render([*before, renamed, *after]).find(OPEN)
    if name < 0:
        raise ValueError(
            "the chat template leaves out tool calls. "
            "Choose a model or a model.tokenizer whose template has them"
        )
    # Later turns may change how earlier ones are written, so the turn is measured from its first name.
    plain: Message = {"role": "assistant", "content": OPEN}
    turn, other = render([*before, message]), render([*before, plain])
    own_name = render([*before, renamed]).find(OPEN)
    opening = turn[_shared_start(turn, other) : own_name]
    rest = turn[own_name : len(turn) - _shared_end(turn, other)]
    return name - _shared_end(text[:name], opening), name + _shared_start(text[name:], rest)


def _shared_start(one: str, other: str) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _shared_end(one: str, other: str) -> int:
    return _shared_start(one[::-1], other[::-1])


def closing_text(tokenizer: Any) -> str:
    """Return what the template writes after the last answer."""
    return _render(tokenizer, [QUESTION, REPLY]).partition(REPLY["content"])[2].rstrip()


def end_tokens(tokenizer: Any) -> list[int]:
    """List the special tokens with which the template ends an answer or a tool call."""
    found = []
    for answer in (REPLY, CALL):
        with suppress(ValueError):  # Not every template has tool calls.
            tokens, is_answer = encode(tokenizer, [QUESTION, answer], learns_calls=True)
            found.append(tokens[np.flatnonzero(is_answer)[-1]])
    special = _special_tokens(tokenizer) - {tokenizer.unk_token_id}
    return [token for token in found if token in special]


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
