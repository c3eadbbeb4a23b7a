"""Conversations, and prompts with their completions.

A chat's text is JSON: its `messages`, and the number of the `first` that a model may learn. In a
source with tool calls, it also has `learns_calls` and any `tools`.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from typing import Any, TypedDict, cast

from trainway.core.errors import BadInput
from trainway.data.formats.table import Row, Table
from trainway.data.questions import ask
from trainway.data.report.schema import DatasetReport
from trainway.data.store.manifest import ManifestColumns
from trainway.models.config import ModelConfig
from trainway.recipes.language.inference import with_parsed_arguments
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
# By key in a manifest, the usual names of the columns that hold further parts of a chat.
PARTS = {
    "system": (
        "system",
        "system prompt",
        "system message",
        "system instruction",
        "systeminstruction",
    ),
    "history": ("history",),
    "tools": ("tools", "functions"),
    "instruction": ("instruction",),
    "context": ("context",),
    "input": ("input",),
}
BESIDE_THE_PROMPT = ("instruction", "context", "input")
PROMPTS = ("prompt", "question", "instruction", "input")  # of preference data
CALL_ROLES = ("function_call", "tool_call")
RESULT_ROLES = ("observation", "function", "function_response", "tool_response")
MENTIONS_CALL = re.compile("|".join((*CALL_ROLES, *RESULT_ROLES)), re.I)
MALFORMED = (ValueError, SyntaxError, TypeError, LookupError, AttributeError, RecursionError)
ROWS_TRIED = 20
LONG_TEXT = 30  # characters, which a prompt does not hold by chance
GEMINI_PARTS = re.compile(r"""\s*\{[^{]*["']parts["']\s*:""")


class ChatColumns(ManifestColumns, total=False):
    """How a version's chats are read. A source without these has no such key, and keeps its digest."""

    parts: dict[str, str]  # the further columns that go into each chat, by their use
    learns_calls: bool


class ChatConfig(ModelConfig, total=False):
    """A chat model's `model.json`."""

    chat_parts: dict[str, str]  # the `parts` of the data that it was trained on
    learns_calls: bool
    end_of_turn: str  # if the template ends an answer with plain text, and no token of its own


class ChatReport(DatasetReport, total=False):
    """The report of a version of chats, with what its model must know of them."""

    chat_parts: dict[str, str]
    learns_calls: bool


class Message(TypedDict, total=False):
    """One turn of a chat. Any further keys go to the chat template as they are."""

    role: str
    content: str
    weight: int
    tool_calls: list[dict[str, Any]]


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
    is_preference = table.has("chosen") and table.has("rejected")
    if (
        is_preference
        and not (data.text or table.has("text"))
        and (prompt := _first_column(table, PROMPTS))
    ):
        return {"task": TASK, "prompt": prompt, "completion": table.column("chosen", "")}
    return {}


def _first_column(table: Table, names: Sequence[str]) -> str | None:
    return next((table.column(name, "") for name in names if table.has(name)), None)


def with_parts(tables: Sequence[Table], columns: ManifestColumns, data: Data) -> ChatColumns:
    """Add the further columns that belong in the chats, and whether any chat calls a tool.

    A column belongs if, in any row, it has something that the chat lacks.

    Raises:
        Question: If a column like `input` lies beside whole conversations.
    """
    found = cast(ChatColumns, dict(columns))
    main = [str(columns.get(key)) for key in ("messages", "prompt", "completion") if key in columns]
    parts: dict[str, str] = {}
    for table in tables:
        own = [table.column(name, "") for name in main]
        usual = {key: _first_column(table, names) for key, names in PARTS.items()}
        if "messages" in columns and table.has("chosen") and table.has("rejected"):
            usual["chosen"] = table.column("chosen", "")
        if "messages" in columns:
            usual["prompt"] = _first_column(table, PROMPTS)
        left = {k: c for k, c in usual.items() if c and c not in own and k not in parts}
        for line, row in table.rows:
            where = f"{table.name}, line {line},"
            if filled := [key for key in left if row[left[key]].strip() not in ("", "[]")]:
                chat = messages_in(row[own[0]], "" if "messages" in columns else "user", where)
                parts |= {key: left.pop(key) for key in filled if _adds(key, row[left[key]], chat)}
            cells = [
                row[column] for column in (*own, usual.get("chosen"), usual["history"]) if column
            ]
            if "learns_calls" not in found and any(_has_call(cell, where) for cell in cells):
                found["learns_calls"] = True
    parts = {k: c for k, c in parts.items() if k == "prompt" or c != parts.get("prompt")}
    doubtful = [parts[key] for key in BESIDE_THE_PROMPT if key in parts and "messages" in columns]
    if doubtful or "chat_columns" in data.read_as:
        cause = f"The chats do not hold what is in the column {' or '.join(doubtful or parts)}."
        choices = {"add": "the answers depend on it", "ignore": "it only describes them"}
        if ask(data, "chat_columns", cause, choices, code="chat.ambiguous_column") == "ignore":
            ignored = doubtful or [parts[key] for key in PARTS if key in parts]
            parts = {key: column for key, column in parts.items() if column not in ignored}
    if parts:
        found["parts"] = dict(sorted(parts.items()))
    return found


def _adds(key: str, cell: str, chat: list[Message]) -> bool:
    """Tell whether a cell has something that its row's chat lacks."""
    if key == "prompt":
        return bool(chat) and _lacks_prompt(chat, messages_in(cell, "user", "A prompt"))
    if key == "tools":
        return "{" in cell
    holders = [message["content"] for message in chat if cell.strip() in message["content"]]
    if key not in BESIDE_THE_PROMPT or len(cell.strip()) >= LONG_TEXT:
        return not holders
    # A template puts a text at a line's end or in quotation marks. Elsewhere it may be any word.
    text = re.escape(cell.strip())
    set_apart = rf"""(?m)(?<!\w){text}[^\w\n]*$|["'`]{text}["'`]"""
    return not any(re.search(set_apart, content) for content in holders)


def _lacks_prompt(chat: list[Message], prompt: list[Message]) -> bool:
    """Tell whether messages go on from a prompt. Many preference sets repeat it in them instead."""
    roles = [message["role"] for message in chat if message["role"] != "system"]
    return roles[:1] != ["user"] and chat[: len(prompt)] != prompt


def _has_call(cell: str, where: str) -> bool:
    if not (MENTIONS_CALL.search(cell) and MESSAGES.match(cell)):
        return False
    return any("tool_calls" in one for one in with_calls(messages_in(cell, "", where), where))


def columns_by_use(table: Table, columns: ManifestColumns) -> dict[str, str]:
    """Find the columns of a manifest's chats in one of its tables, which may lack a further part."""
    parts = cast(ChatColumns, columns).get("parts", {})
    main = {key: columns.get(key) for key in ("messages", "prompt", "completion") if key in columns}
    names = {key: name for key, name in parts.items() if table.has(name)} | main
    return {key: table.column(str(name), "") for key, name in names.items()}


def is_learnt(message: Message) -> bool:
    """Tell whether the loss is computed on a message.

    OpenAI's format gives the `weight` 0 to an answer that is only context.
    """
    return message["role"] == "assistant" and message.get("weight") != 0


def text_in(row: Row, columns: Mapping[str, str], where: str, learns_calls: bool = False) -> str:
    """Return a row's chat as JSON, or "" if it has no answer to learn.

    `columns` gives the table's column for each use.
    """
    cells = {key: row[column] for key, column in columns.items()}
    given, messages = turns_in(cells, where)
    if learns_calls:
        given, messages = with_calls(given, where), with_calls(messages, where)
    answers = filter(is_learnt, messages)
    if not any(one["content"].strip() or (learns_calls and "tool_calls" in one) for one in answers):
        return ""
    chat: dict[str, object] = {"messages": [*given, *messages], "first": len(given)}
    if tools := tools_in(cells.get("tools", ""), where):
        chat["tools"] = tools
    if learns_calls:
        chat["learns_calls"] = True
    # A template writes tools and arguments in the order of their keys.
    return json.dumps(chat, sort_keys=not (tools or learns_calls))


def turns_in(cells: Mapping[str, str], where: str) -> tuple[list[Message], list[Message]]:
    """Assemble a chat from cells by their use: the messages that are only context, and the rest."""
    given = messages_in(cells["prompt"], "user", where) if "prompt" in cells else []
    messages = messages_in(cells.get("messages", ""), "", where)
    if "messages" in cells and not (
        given and given[0]["content"] and _lacks_prompt(messages, given)
    ):
        given = []
    if "completion" in cells:
        messages = messages_in(cells["completion"], "assistant", where)
    if chosen := cells.get("chosen", "").strip():  # LLaMA-Factory writes one message, in no list.
        listed = f"[{chosen}]" if MESSAGES.match(f"[{chosen}]") else chosen
        given, messages = [*given, *messages], messages_in(listed, "assistant", where)
    asked = [one for one in (*reversed(given), *messages) if one["role"] == "user"]
    if asked and any(cells.get(key, "").strip() for key in BESIDE_THE_PROMPT):
        before, *after = (cells.get(key, "") for key in BESIDE_THE_PROMPT)
        asked[0]["content"] = "\n".join(filter(str.strip, [before, asked[0]["content"], *after]))
    earlier = _history_in(cells.get("history", ""), where)
    system = _system_in(cells.get("system", ""))
    if not (earlier or system.strip()):
        return given, messages
    opening = given or messages
    if opening and opening[0]["role"] == "system":
        own = opening.pop(0)["content"]
        system = own if system.strip() in own else f"{system}\n{own}"
    if system.strip():
        earlier.insert(0, {"role": "system", "content": system})
    return [*earlier, *given], messages


def _system_in(cell: str) -> str:
    """Return the text of a system message, which Gemini wraps in `parts`."""
    if GEMINI_PARTS.match(cell):
        with suppress(*MALFORMED):
            return _message(_parsed(cell) | {"role": "system"})["content"]
    return cell


def _history_in(cell: str, where: str) -> list[Message]:
    """Parse earlier turns, which are messages, or pairs of a question and its answer."""
    if not cell.strip() or MESSAGES.match(cell):
        return messages_in(cell, "", where)
    try:
        pairs = _parsed(cell)
        if not all(isinstance(pair, list | tuple) for pair in pairs):
            raise ValueError("no pairs")
        return [
            {"role": role, "content": str(content)}
            for pair in pairs
            for role, content in zip(("user", "assistant"), pair, strict=True)
        ]
    except MALFORMED:
        raise BadInput(
            f"{where} has a history that is neither messages nor pairs: {cell[:80]}",
            'Write it like [["question", "answer"]], or set data.read_as.chat_columns=ignore.',
            code="chat.invalid_history",
        ) from None


def tools_in(cell: str, where: str) -> list[dict[str, Any]]:
    """Parse the tools that a chat offers into OpenAI's form, which chat templates expect."""
    try:
        tools = _parsed(cell) if cell.strip() else []
        return [_as_function(tool) for tool in ([tools] if isinstance(tools, dict) else tools)]
    except MALFORMED:
        raise BadInput(
            f"{where} has no list of tools: {cell[:80]}",
            'Write them like [{"name": "…", "description": "…", "parameters": {…}}].',
            code="chat.invalid_tools",
        ) from None


def _as_function(given: dict[str, Any] | str) -> dict[str, Any]:
    one: Any = json.loads(given) if isinstance(given, str) else given
    wrapped: dict[str, Any] = one if "function" in one else {"type": "function", "function": one}
    if not wrapped["function"]["name"]:
        raise ValueError("no name")
    return wrapped


def with_calls(messages: list[Message], where: str) -> list[Message]:
    """Rewrite ShareGPT's and OpenAI's older tool calls and results as chat templates expect them."""
    found: list[Message] = []
    for message in messages:
        one: dict[str, Any] = dict(message)
        calls = one.pop("tool_calls", None) or one.pop("function_call", None)
        if one["role"] in RESULT_ROLES:
            one["role"] = "tool"
        elif one["role"] in CALL_ROLES:
            calls = one["content"]
            one |= {"role": "assistant", "content": ""}
            if found and found[-1]["role"] == "assistant":  # They are one turn.
                one = dict(found.pop())
        try:
            calls = _parsed(calls) if isinstance(calls, str) else calls
            if calls:
                listed = map(_as_function, [calls] if isinstance(calls, dict) else calls)
                one["tool_calls"] = [*one.get("tool_calls", []), *listed]
            found.append(cast(Message, with_parsed_arguments(one)))
        except MALFORMED:
            raise BadInput(
                f"{where} has a tool call that cannot be read: {str(calls)[:80]}",
                'Write it like {"name": "…", "arguments": {…}}.',
                code="chat.invalid_tool_call",
            ) from None
    return found


def messages_in(cell: str, role: str, where: str) -> list[Message]:
    """Parse a cell's list of messages. Given a `role`, a plain text is one message."""
    if role and not MESSAGES.match(cell):
        return [{"role": role, "content": cell}]
    try:
        messages = [_message(message) for message in _parsed(cell)] if cell.strip() else []
    except MALFORMED:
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
    is_call = written.get("tool_calls") or written.get("function_call")
    content = None if is_call and not keys else written[keys[0]]
    if isinstance(content, list) and role in CALL_ROLES:
        content = json.dumps(content, ensure_ascii=False)
    elif isinstance(content, list):  # OpenAI's and Gemini's parts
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
