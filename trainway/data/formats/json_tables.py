"""Tables in JSON: an object on each line, a list of objects, or Label Studio's tasks."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from trainway.core.errors import BadInput
from trainway.data.formats import label_studio
from trainway.data.formats.table import Table, header_of, records_of, table_of

Lines = Callable[[], Iterator[str]]


def read_json_table(lines: Lines, name: str) -> Table:
    """Open a JSON or JSON Lines file as a table.

    The content says which layout it is, since `.json` is used for both.
    """
    if next(filter(str.strip, lines()), "").lstrip().startswith("[") and name.lower().endswith(
        ".json"
    ):
        objects = parse_json(lines, name)
        for number, item in enumerate(objects, 1):
            _require_object(item, f"{name}, item {number},")
        table = table_of(name, label_studio.flatten_tasks(objects))
        return replace(table, annotated=label_studio.annotated_columns(objects))
    header = header_of(name, (values for _, values in _objects_by_line(lines, name)))
    return Table(name, header, lambda: records_of(_objects_by_line(lines, name), header))


def parse_json(lines: Lines, name: str) -> Any:
    try:
        return json.loads("".join(lines()))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} is not JSON: {error}.", code="table.invalid_json") from error


def _objects_by_line(lines: Lines, name: str) -> Iterator[tuple[int, dict[str, object]]]:
    for number, line in enumerate(lines(), 1):
        if not line.strip():
            continue
        try:
            values = json.loads(line)
        except (ValueError, RecursionError) as error:
            advice = "Write one JSON object on each line."
            raise BadInput(
                f"{name}, line {number}, is not JSON: {error}.", advice, code="table.invalid_json"
            ) from error
        _require_object(values, f"{name}, line {number},")
        yield number, values


def _require_object(value: object, where: str) -> None:
    if not isinstance(value, dict):
        raise BadInput(
            f"{where} is not a JSON object.", 'Write {"text": "…"}.', code="table.not_a_json_object"
        )
