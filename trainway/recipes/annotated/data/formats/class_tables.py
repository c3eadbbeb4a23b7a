"""Reading the file that names a source's classes, by their order, their numbers or their colours."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput
from trainway.data.formats.table import key_of
from trainway.data.formats.table_files import read_table
from trainway.data.labels.label_cells import tidy_label
from trainway.recipes.annotated.data.exports import MALFORMED, to_name, to_number
from trainway.recipes.annotated.data.mask_values import colour_value
from trainway.recipes.annotated.data.source import Source
from trainway.recipes.annotated.drawing import BACKGROUND
from trainway.recipes.image.data.image_files import has_image_suffix

FILE = re.compile(
    r"(^|/)(_?classes|(label[ _-]?)?class[ _-]?(names|dict|list|map|colou?rs)\w*|labels|codes"
    r"|label[ _-]?(map|colou?rs|names)|id2label|dataset_meta)\.(txt|csv|tsv|json)$",
    re.I,
)
MAX_BYTES, MAX_LINE = 2**20, 500
RGB = r"(?P<r>\d+)[\s,]+(?P<g>\d+)[\s,]+(?P<b>\d+)"
LINES = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<name>[^:]+):\s*{RGB}\s*(:.*)?",  # CVAT's labelmap.txt
        r"(?P<name>[^:]+)::.*",
        rf"{RGB}[\s,:]+(?P<name>.+)",
        rf"(?P<name>.+?)[\s,]+{RGB}",
        r"(?P<id>\d+)\s*[:,;\t]\s*(?P<name>.+)",
        r"(?P<name>.+?)\s*[:,;=\t]\s*(?P<id>\d+)",
    )
]
NUMBER_AND_NAME = re.compile(r"(?P<id>\d+) +(?P<name>.+)")
COLUMNS = {
    "name": ("name", "class name", "class names", "label name", "class", "label", "category"),
    "id": ("pixel value", "value", "index", "class id", "label id", "id"),
    "r": ("r", "red"),
    "g": ("g", "green"),
    "b": ("b", "blue"),
    "hex": ("color", "colour", "hex"),
}

Row = Mapping[str, Any]  # with some of the keys of `COLUMNS`


@dataclass(frozen=True)
class ClassTable:
    """A source's classes.

    Attributes:
        by_number: Their names in order, by their stated numbers or else by their places from 0.
        by_colour: Their names by the values of their colours, if the table has those.
        is_numbered: The table states the numbers.
    """

    by_number: dict[int, str]
    by_colour: dict[int, str]
    is_numbered: bool


def find_table(source: Source) -> tuple[ClassTable | None, list[str]]:
    """Read the table of a source's classes, and list the files that hold it. One with colours wins.

    Raises:
        BadInput: If one cannot be read, or two differ.
    """
    names = (n for n in source.listing if FILE.search(n) and source.listing[n].size <= MAX_BYTES)
    tables = {name: table for name in names if (table := _read(source, name))}
    tables = {name: table for name, table in tables.items() if table.by_colour} or tables
    files = list(tables)
    for other in files[1:]:
        if tables[other].by_number != tables[files[0]].by_number or (
            tables[other].by_colour != tables[files[0]].by_colour
        ):
            raise BadInput(
                f"{files[0]} and {other} give the masks different classes.",
                "Keep one of them.",
                code="annotation.several_class_tables",
            )
    return next(iter(tables.values()), None), files


def read_names(source: Source, name: str) -> dict[int, str]:
    """Read a text file of classes by their numbers. It is empty if the file is something else."""
    table = _read(source, name) if source.listing[name].size <= MAX_BYTES else None
    return table.by_number if table else {}


def _read(source: Source, name: str) -> ClassTable | None:
    may_be_anything = name.lower().rpartition("/")[2].startswith("labels.")
    try:
        if name.lower().endswith(".json"):
            rows = _json_rows(source.json(name))
        elif name.lower().endswith((".csv", ".tsv")):
            rows = _table_rows(source, name)
        else:
            rows = _text_rows([line for _, line in source.lines(name)])
        return _to_table(rows)
    except (*MALFORMED, BadInput) as error:
        if may_be_anything:
            return None
        if isinstance(error, BadInput):
            raise
        raise BadInput(
            f"{name} is not a table of classes: {error}.",
            "Give each class a line with its name, and any number or colour, as in road,128,64,128.",
            code="annotation.invalid_class_table",
        ) from error


def _to_table(rows: Iterable[Row]) -> ClassTable | None:
    by_number: dict[int, str] = {}
    by_colour: dict[int, str] = {}
    is_numbered = False
    for row in rows:
        if any(has_image_suffix(word) for word in re.split(r"[\s,;]", str(row["name"]))):
            return None
        name = tidy_label(to_name(row["name"]))
        if name == "__ignore__":  # LabelMe's, whose number is -1
            continue
        name = BACKGROUND if name.strip("_").casefold() == BACKGROUND else name
        is_numbered = "id" in row
        number = int(to_number(row["id"])) if is_numbered else len(by_number)
        if not name or by_number.setdefault(number, name) != name:
            raise ValueError(f"the class {number} has no name, or two")
        if (colour := _colour_in(row)) is not None and by_colour.setdefault(colour, name) != name:
            raise ValueError(f"{by_colour[colour]} and {name} have the same colour")
    return (
        ClassTable(dict(sorted(by_number.items())), by_colour, is_numbered) if by_number else None
    )


def _colour_in(row: Row) -> int | None:
    if "r" in row:
        return colour_value(*bytes(int(to_number(row[key])) for key in "rgb"))
    if match := re.fullmatch(r"#?([0-9a-f]{6})", str(row.get("hex")).strip().lower()):
        return colour_value(*bytes.fromhex(match[1]))
    return None


def _text_rows(lines: list[str]) -> list[Row]:
    if max(map(len, lines), default=0) > MAX_LINE:
        raise ValueError(f"it has a line of over {MAX_LINE} characters")
    for pattern in (*LINES, NUMBER_AND_NAME):
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        if 2 * len(matches) <= len(lines):
            continue
        if pattern is NUMBER_AND_NAME and not (
            len(matches) == len(lines) and matches[0]["id"] == "0"
        ):
            break  # These are names like `5 euros`.
        if odd := [line for line in lines if not pattern.fullmatch(line)]:
            raise ValueError(f"the line {odd[0][:60]!r} is unlike the others")
        return [match.groupdict() for match in matches]
    return [{"name": line} for line in lines]


def _table_rows(source: Source, name: str) -> list[Row]:
    path = Path(source.listing[name].path)
    for known in COLUMNS["name"]:
        if (table := read_table(path, name, known, source.encoding)).has(known):
            break
    else:
        return _text_rows([line for _, line in source.lines(name)])  # It has no header.
    rows = [{key_of(key): cell.strip() for key, cell in row.items()} for _, row in table.rows]
    if any(has_image_suffix(cell) for row in rows[:5] for cell in row.values()):
        return []
    found = {key: next(filter(table.has, names), None) for key, names in COLUMNS.items()}
    filled = (row for row in rows if any(row.values()))
    return [{key: row[column] for key, column in found.items() if column} for row in filled]


def _json_rows(document: Any) -> list[Row]:
    if isinstance(document, list):
        return [one if isinstance(one, dict) else {"name": one} for one in document]
    colours = document.get("segmentation_colors")  # Datumaro's
    rows = []
    for number, (key, value) in enumerate(document.get("label_map", document).items()):
        if isinstance(value, list):
            row = {"name": key} | dict(zip("rgb", value, strict=True))
        elif isinstance(value, int):
            row = {"name": key, "id": value}
        else:
            row = {"name": value, "id": int(key)}
        rows.append(row | dict(zip("rgb", colours[number], strict=True)) if colours else row)
    return list(rows)
