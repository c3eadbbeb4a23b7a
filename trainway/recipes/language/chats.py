"""Conversations, and prompts with their completions.

A chat's text is JSON: its `messages`, and the number of the `first` that a model may learn.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any, TypedDict, cast

from trainway.core.errors import BadInput
from trainway.data.formats.table import Row, Table, key_of
from trainway.data.store.manifest import ManifestColumns
from trainway.spec.model import Data

TASK = "chat"
# What ShareGPT, Gemini and OpenAssistant call the roles.
ROLES = dict.fromkeys(("human", "prompter"), "user") | dict.fromkeys(
    ("gpt", "chatgpt", "model", "bot", "ai"), "assistant"
)
USUAL_ROLES = ("system", "user", "assistant")
_ROLE = r"""(?is)\s*\[\s*\{(?=.*?["'](?:role|from)["']\s*:\s*["']%s)"""
# A list of objects with no such role is a text, such as the JSON that a model is to answer with.
MESSAGES = re.compile(_ROLE % rf"""\s*(?:{"|".join([*USUAL_ROLES, *ROLES])})\s*["']""")
ANY_ROLES = re.compile(_ROLE % "" + r"""(?=.*?["'](?:content|value)["']\s*:)""")
USUAL_COLUMNS = ("messages", "conversations", "chosen")
CONTEXT_COLUMNS = ("system", "system prompt", "instruction", "input", "context")
ROWS_TRIED = 20


class Message(TypedDict, total=False):
    """One turn of a chat. Any further keys go to the chat template as they are."""

    role: str
    content: str
    weight: int


def columns_in(table: Table, data: Data) -> ManifestColumns:
    """Find the columns that hold chats, as a manifest keeps them.

    It is empty if the table has none.
    """
    if data.has_labels:
        return {}
    has_pairs = table.has("prompt") and table.has("completion")
    if data.prompt or data.completion or (has_pairs and not (data.text or table.has("text"))):
        return {
            "task": TASK,
            "prompt": table.column(data.prompt or "prompt", "data.prompt"),
            "completion": table.column(data.completion or "completion", "data.completion"),
        }
    if data.text:
        usual = [data.text]
    elif table.has("text"):
        usual = ["text"]
    else:
        usual = [*USUAL_COLUMNS, *table.columns]
    rows = [row for _, row in islice(table.rows, ROWS_TRIED)]
    for column in (table.column(name, "") for name in usual if table.has(name)):
        if any(MESSAGES.match(row[column]) or ANY_ROLES.match(row[column]) for row in rows):
            return {"task": TASK, "messages": column}
    return {}


def unused_column_warnings(table: Table, columns: ManifestColumns) -> list[str]:
    """Return warnings about the columns that the answers may depend on, and the model would never see."""
    rows = [row for _, row in islice(table.rows, ROWS_TRIED)]
    return [
        f"The column {column} of {table.name} is no part of the chats. "
        "If the answers depend on it, put it in the prompts or the messages."
        for column in table.columns
        if key_of(column) in CONTEXT_COLUMNS
        and column not in columns.values()
        and any(row[column].strip() for row in rows)
    ]


def is_learnt(message: Message) -> bool:
    """Tell whether the loss is computed on a message.

    OpenAI's format gives the `weight` 0 to an answer that is only context.
    """
    return message["role"] == "assistant" and message.get("weight") != 0


def text_in(row: Row, columns: Mapping[str, str], where: str) -> str:
    """Return a row's chat as JSON, or "" if it has no answer to learn.

    `columns` gives the table's column for each key.
    """
    if "messages" in columns:
        given, messages = [], messages_in(row[columns["messages"]], "", where)
    else:
        given = messages_in(row[columns["prompt"]], "user", where)
        messages = [*given, *messages_in(row[columns["completion"]], "assistant", where)]
    answers = [one for one in messages[len(given) :] if is_learnt(one)]
    if not any(answer["content"].strip() for answer in answers):
        return ""
    return json.dumps({"messages": messages, "first": len(given)}, sort_keys=True)


def messages_in(cell: str, role: str, where: str) -> list[Message]:
    """Parse a cell's list of messages. Given a `role`, a plain text is one message."""
    if role and not MESSAGES.match(cell):
        return [{"role": role, "content": cell}]
    try:
        messages = [_message(message) for message in _parsed(cell)] if cell.strip() else []
    except (ValueError, SyntaxError, TypeError, LookupError, AttributeError, RecursionError):
        raise BadInput(
            f"{where} is not a list of messages: {cell[:80]}",
            'Write them like [{"role": "user", "content": "…"}, {"role": "assistant", "content": "…"}].',
            code="chat.invalid_messages",
        ) from None
    for unknown in sorted({message["role"] for message in messages} - set(USUAL_ROLES)):
        if meant := get_close_matches(unknown, USUAL_ROLES, 1, 0.75):
            raise BadInput(
                f"{where} has the role {unknown}.",
                f"Did you mean {meant[0]}?",
                code="chat.unknown_role",
            )
    return messages


def _parsed(cell: str) -> Any:
    """Parse a list that is written as JSON or as Python.

    pandas writes lists into a CSV file as Python does, and arrays without commas.
    """
    if re.match(r"\W*?'", cell):
        return ast.literal_eval(re.sub(r"\}\r?\n\s*\{", "}, {", cell.strip()))
    return json.loads(cell)


def _message(given: dict[str, Any]) -> Message:
    written = {key.strip().lower(): value for key, value in given.items()}
    role = (written.get("role") or written["from"]).strip().lower()
    keys = [key for key in ("content", "value", "parts") if key in written]
    content = None if written.get("tool_calls") and not keys else written[keys[0]]
    if isinstance(content, list):  # OpenAI's and Gemini's parts
        content = "".join(part if isinstance(part, str) else part["text"] for part in content)
    elif isinstance(content, dict):
        content = json.dumps(content, ensure_ascii=False)
    more = {
        key: value
        for key, value in written.items()
        if key not in ("from", "value", "parts") and (value or (key, value) == ("weight", 0))
    }
    text = "" if content is None else str(content)
    return cast(Message, more | {"role": ROLES.get(role, role), "content": text})
