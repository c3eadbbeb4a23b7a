"""The texts that a model of the recipe `language` predicts on."""

import csv
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from trainway.core.errors import BadInput
from trainway.core.text import decode_text
from trainway.data.formats.delimited import SEPARATORS
from trainway.data.formats.probe import is_text
from trainway.data.formats.table import MAX_TITLE_ROWS, Row, key_of, text_of
from trainway.data.formats.table_files import is_table, read_table, without_secondary
from trainway.data.sources.listing import Listing
from trainway.data.store.manifest import ManifestColumns
from trainway.models.config import ModelConfig
from trainway.models.predictions import Item
from trainway.recipes.common import uploads
from trainway.recipes.common.inputs import REQUEST, Form, InputReader
from trainway.recipes.language import chats, texts
from trainway.spec.fields import URL


class TextReader(InputReader):
    """The reader of typed texts, lines of a file, and tables of texts or chats."""

    data_kind = "text"
    noun = "text"
    upload_label = "A file of texts"
    items_per_part = 32
    json_key = "text"
    takes_typed_text = True
    sample_file = "texts.txt"

    @classmethod
    def form_for(cls, config: ModelConfig) -> Form:
        return "chat" if config.get("task") == chats.TASK else "text"

    @classmethod
    def example(cls, config: ModelConfig, usual: dict[str, object]) -> Any:
        return {"text": "What is two plus two?"}

    @classmethod
    def answer_columns(cls, config: ModelConfig, embeddings: bool) -> list[str]:
        generates = not (embeddings or config["classes"])
        return ["text"] if generates else super().answer_columns(config, embeddings)

    def readable(self, listing: Listing) -> list[str]:
        return without_secondary(filter(is_text, listing))

    def read_source(self, given: str, path: Path) -> Iterator[Item]:
        looks_like_a_file = " " not in given and (is_text(given) or URL.match(given))
        if os.path.exists(path) or looks_like_a_file:
            return super().read_source(given, path)
        return iter([{"input": given, "text": given}])

    def read_file(self, name: str, path: str) -> Iterator[Item]:
        found: Iterator[str]
        if is_table(name) and self.config.get("task") == chats.TASK:
            found = self._prompts(Path(path), name)
        elif is_table(name):
            column: ManifestColumns = {"text": self.data.text} if self.data.text else {}
            documents = texts.documents(Path(path), name, column, self.data.encoding)
            found = (text for _, text in documents)
        else:
            content = decode_text(Path(path).read_bytes(), self.data.encoding)
            found = (line[0] for line in re.finditer(r"[^\r\n]+", content) if line[0].strip())
        return ({"input": text, "text": text} for text in found)

    def read_upload(self, name: str, content: bytes) -> Iterator[Item]:
        """Yield the texts of an uploaded file.

        A file of no known kind is a table if it has a header that names the column of texts.
        """
        names = [self.data.text, self.data.prompt, "text"]
        if self.config.get("task") == chats.TASK:
            names += ["prompt", "messages"]
        has_header = _has_header(uploads.decode_start(content), {key_of(n) for n in names if n})
        with uploads.save_upload(name, content, ".csv" if has_header else ".txt") as (name, path):
            yield from self.read_file(name, path)

    def is_one_input(self, value: Any) -> bool:
        """Tell whether a list is the messages of one chat."""
        if self.config.get("task") != chats.TASK or not (value and isinstance(value, list)):
            return False
        return all(
            isinstance(one, dict) and "role" in one and {"content", "tool_calls"} & set(one)
            for one in value
        )

    def read_json(self, values: Sequence[Any]) -> Iterator[Item]:
        for number, value in enumerate(values, 1):
            name = f"{REQUEST}#{number}"
            try:
                text = self._text_in(value, name)
                yield {"input": text, "text": text}
            except BadInput as error:
                yield {"input": name, "error": str(error)}

    def _text_in(self, value: Any, name: str) -> str:
        is_chat, row = self.config.get("task") == chats.TASK, {}
        if isinstance(value, dict):
            row = {key_of(key): text_of(cell) for key, cell in value.items()}
            keys = (self.data.text, self.data.prompt, "text", "prompt", "messages")
            others = (*chats.PROMPTS[1:], "conversations") if is_chat else ()
            value = next((value[k] for k in (*keys, *others) if k in value), self.only_value(value))
        if is_chat and isinstance(value, list) and value:
            return self._prompt(json.dumps(value), row, name, is_list=True)
        if not isinstance(value, str):
            raise BadInput('give a text, as {"text": "…"}', code="input.not_text")
        return self._prompt(value, row, name) if is_chat else value

    def as_given(self, item: Item) -> dict[str, object]:
        is_chat = self.config.get("task") == chats.TASK
        return {(is_chat and self.data.prompt) or self.data.text or "text": item["text"]}

    def _prompts(self, path: Path, name: str) -> Iterator[str]:
        """Yield each row's prompt; or its messages as JSON, without the answer that may end them."""
        named = self.data.prompt or self.data.text
        table = read_table(path, name, named or "prompt", self.data.encoding)
        first = (self._parts.get("prompt"), named)
        usual = (
            c
            for c in (*first, "prompt", *chats.USUAL_COLUMNS, "text", *chats.PROMPTS)
            if c and table.has(c)
        )
        lone = table.columns[0] if len(table.columns) == 1 else named or "prompt"
        column = table.column(next(usual, lone), "data.prompt")
        for line, row in table.rows:
            cells = {key_of(key): cell for key, cell in row.items()}
            yield self._prompt(row[column], cells, f"{name}, line {line},")

    @property
    def _parts(self) -> dict[str, str]:
        return cast(chats.ChatConfig, self.config).get("chat_parts", {})

    def _prompt(self, cell: str, row: Row, where: str, is_list: bool = False) -> str:
        """Build a chat model's prompt from a cell, and the columns that went into its training chats.

        The keys of `row` are normalized with `key_of`.
        """
        columns = {use: key_of(name) for use, name in self._parts.items() if use in chats.PARTS}
        cells = {use: row[key] for use, key in columns.items() if row.get(key, "").strip()}
        is_list = is_list or bool(chats.MESSAGES.match(cell))
        if not (is_list or cells):
            return cell
        given, rest = chats.turns_in(cells | {"messages" if is_list else "prompt": cell}, where)
        messages = [*given, *rest]
        if "learns_calls" in self.config:
            messages = chats.with_calls(messages, where)
        if messages and messages[-1]["role"] == "assistant":
            messages.pop()
        if not messages:
            raise BadInput(
                f"{where} has only an assistant's message, or none.",
                "Add the user's.",
                code="chat.no_prompt",
            )
        asked = [dict(sorted(message.items())) for message in messages]
        tools = chats.tools_in(cells.get("tools", ""), where)
        return json.dumps(
            {"messages": asked, "tools": tools} if tools else asked, ensure_ascii=False
        )


def _has_header(start: str, names: set[str]) -> bool:
    """Tell whether a file begins with a header that has one of these names.

    Prose may hold a name too, but it has spaces after its commas, and no rows of equal width.
    """
    lines = [line for line in start.splitlines() if line.strip()][:MAX_TITLE_ROWS]
    for separator in SEPARATORS:
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines
        ]
        for number, row in enumerate(rows):
            if names.isdisjoint(map(key_of, row)) or (number and len(row) == 1):
                continue
            widths = {len(below) for below in rows[number + 1 : number + 3]}
            if f"{separator} " not in lines[number] or widths == {len(row)}:
                return True
    return False
