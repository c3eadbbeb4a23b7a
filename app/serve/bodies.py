"""From a request's body to the items that the model is asked about."""

import base64
import io
import json
import re
from collections.abc import Iterator
from typing import Any

import python_multipart
from PIL import Image
from pydantic_core import from_json
from python_multipart.exceptions import FormParserError

from trainway.core.errors import BadInput, TooLarge
from trainway.data.formats import workbooks
from trainway.data.formats.table import header_of
from trainway.models.predictions import Item
from trainway.recipes.common.inputs import REQUEST, InputReader
from trainway.recipes.common.uploads import MAX_OTHER_ITEMS, decode_start, require_few
from trainway.recipes.image.inference import open_image

MAX_PIXELS, MAX_CHARACTERS = 64_000_000, 100_000
MAX_JSON_VALUES = 2_000_000  # each costs far more memory than its few bytes
# A request may have its inputs under one of these. The last three are MLflow's.
LISTS = ("rows", "texts", "images", "files", "inputs", "instances", "dataframe_records")
# Clients give these to whatever they send: curl calls it a form, and a browser plain text.
DEFAULT_TYPES = ("", "application/x-www-form-urlencoded", "application/octet-stream", "text/plain")
# Also in a code fence, as Python prints it, or with the quotation marks that a shell has left.
JSON_START = re.compile(r"""(```\w*|')?(\{["'}]|\{\w+:|\[[\[\]{"'])""")
BETWEEN_JSON_LINES = re.compile(rb"\}[ \t]*[\r\n]\s*\{")  # which one JSON value cannot hold
BINARY_TABLES = (b"PAR1", *workbooks.SIGNATURES)
SUFFIXES = {
    "text/csv": ".csv",
    "text/tab-separated-values": ".tsv",
    "application/x-ndjson": ".jsonl",
}


def items_in(body: bytes, content_type: str, reader: InputReader) -> list[Item]:
    """Parse a request's body into items.

    One that is over a limit has `is_too_large` beside its `error`.

    Raises:
        BadInput: If the body as a whole cannot be read, or holds no input.
    """
    if not body:
        raise BadInput("The request has no body.", "/docs has an example.", code="serve.empty_body")
    items = require_few(_read(body, content_type, reader), reader.noun)
    if not items:
        raise BadInput(
            "The request holds no input.", "/docs has an example.", code="serve.no_inputs"
        )
    return [item | _excess(item) for item in items]


def _read(body: bytes, content_type: str, reader: InputReader) -> Iterator[Item]:
    media = content_type.partition(";")[0].strip().lower()
    if media == "multipart/form-data":
        return _in_form(body, content_type, reader)
    if _is_json(body, media, reader):
        content = _as_utf8(body)
        if BETWEEN_JSON_LINES.search(content):
            return reader.read_upload(f"{REQUEST}.jsonl", body)
        try:
            payload = _parse_json(content)
        except BadInput:
            if media != "text/plain" or not reader.takes_typed_text:
                raise
        else:
            values = require_few(_values_in(payload, reader), reader.noun)
            header_of(REQUEST, (one for one in values if isinstance(one, dict)))  # may refuse
            return reader.read_json(values)
    is_one_line = b"\n" not in body and b"\r" not in body and body[:4] not in BINARY_TABLES
    if reader.reads_rows and is_one_line and media != "application/x-ndjson":
        advice = "With curl, write --data-binary @FILE. Its -d drops the ends of lines."
        raise BadInput(
            "The body is a single line, and so not a header with rows.",
            advice,
            code="serve.single_line_table",
        )
    return reader.read_upload(REQUEST + SUFFIXES.get(media, ""), body)


def _is_json(body: bytes, media: str, reader: InputReader) -> bool:
    """Tell whether a body is meant to be JSON. The content decides, unless the type is a file's own."""
    if media == "application/json":
        return True
    if media not in DEFAULT_TYPES or reader.takes_any_file:
        return False
    return bool(JSON_START.match("".join(decode_start(body).split())))


def _as_utf8(body: bytes) -> bytes:
    """Re-encode JSON as UTF-8, since PowerShell writes UTF-16 or a byte order mark."""
    encoding = json.detect_encoding(body)
    return body if encoding == "utf-8" else body.decode(encoding, "replace").encode()


def _parse_json(body: bytes) -> Any:
    if body.count(b",") > MAX_JSON_VALUES:
        raise TooLarge(f"The JSON is over the limit of {MAX_JSON_VALUES:,} values.")
    try:
        return from_json(body)
    except ValueError as error:
        raise BadInput(f"The body is not JSON: {error}.", code="serve.bad_json") from None


def _values_in(payload: Any, reader: InputReader) -> list[Any]:
    """Return a JSON value for each input of a payload."""
    if isinstance(payload, dict):
        if "dataframe_split" in payload:
            return _split_frame(payload["dataframe_split"])
        payload = _unwrap(payload, reader)
    return payload if isinstance(payload, list) and not reader.is_one_input(payload) else [payload]


def _unwrap(payload: dict[str, Any], reader: InputReader) -> Any:
    """Return the input or the list of inputs that an object holds, or else that object."""
    for key in LISTS:
        if isinstance(payload.get(key), list):
            return payload[key]
        if isinstance(columns := payload.get(key), dict):
            return columns if any(map(reader.is_one_input, columns.values())) else _by_row(columns)
    keys = set(payload) - {"params"}
    if keys == {"inputs"}:
        return payload["inputs"]
    if keys == {reader.json_key} and isinstance(payload[reader.json_key], list | dict):
        return payload[reader.json_key]
    return payload


def _split_frame(frame: Any) -> list[Any]:
    try:
        rows = [row if isinstance(row, list) else [row] for row in frame["data"]]
        names = frame.get("columns") or range(len(rows[0]) if rows else 0)
        return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    except (KeyError, TypeError, ValueError):
        cause = "dataframe_split needs columns, and data with a value for each in every row."
        raise BadInput(cause, code="serve.bad_dataframe_split") from None


def _by_row(columns: dict[str, Any]) -> list[Any]:
    if not all(isinstance(column, list) for column in columns.values()):
        return [columns]
    if len(set(map(len, columns.values()))) > 1:
        raise BadInput("The columns differ in length.", code="serve.uneven_columns")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _in_form(body: bytes, content_type: str, reader: InputReader) -> Iterator[Item]:
    """Yield the items of a multipart form.

    Each file is an upload. A field is a text, for a model of texts.
    """
    parts: list[Any] = []

    def keep(part: Any) -> None:
        parts.append(part)
        if len(parts) > MAX_OTHER_ITEMS:
            raise TooLarge(f"The form is over the limit of {MAX_OTHER_ITEMS:,} parts.")

    try:
        headers = {"Content-Type": content_type.encode("latin-1")}
        config: Any = {"MAX_MEMORY_FILE_SIZE": len(body)}
        parser = python_multipart.create_form_parser(headers, keep, keep, config)
        parser.write(body)
        parser.finalize()
    except (FormParserError, ValueError) as error:
        raise BadInput(
            f"The body is not a multipart form: {error}.", code="serve.bad_form"
        ) from None
    if not body.rstrip().endswith(b"--"):
        raise BadInput("The multipart form breaks off.", code="serve.bad_form")
    if not (reader.takes_typed_text or any(hasattr(part, "file_object") for part in parts)):
        raise BadInput(
            "The form holds no file.",
            "With curl, write -F files=@FILE.",
            code="serve.form_without_file",
        )
    for part in parts:
        if hasattr(part, "file_object"):
            name = (part.file_name or b"").decode(errors="replace") or REQUEST
            try:
                yield from reader.read_upload(name, part.file_object.getvalue())
            except TooLarge:
                raise
            except BadInput as error:
                yield {"input": name, "error": str(error)}
        elif reader.takes_typed_text:
            yield from reader.read_json([(part.value or b"").decode(errors="replace")])


def _excess(item: Item) -> Item:
    """Return the error fields for an item that is over a limit, and else nothing."""
    if len(item.get("text", "")) > MAX_CHARACTERS:
        limit = f"{MAX_CHARACTERS:,} characters"
        return {
            "input": item["input"][:100],
            "error": f"over the limit of {limit}",
            "is_too_large": True,
        }
    if "bytes" in item and _pixels(base64.b64decode(item["bytes"])) > MAX_PIXELS:
        return {"error": f"over the limit of {MAX_PIXELS:,} pixels", "is_too_large": True}
    return {}


def _pixels(content: bytes) -> float:
    """Count an image's pixels by its header, without decoding it."""
    try:
        width, height = open_image(io.BytesIO(content)).size
    except Image.DecompressionBombError:
        return float("inf")
    except Exception:  # noqa: BLE001 (the model's own decoder says what is wrong with it)
        return 0
    return width * height
