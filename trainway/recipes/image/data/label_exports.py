"""Files of labels that are not plain tables. Each is turned into one, with `file` and `label`."""

from __future__ import annotations

import csv
import json
import posixpath
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from trainway.core.errors import BadInput
from trainway.data.formats.json_tables import parse_json
from trainway.data.formats.table import Records, Table, table_of
from trainway.data.formats.table_files import is_table
from trainway.data.formats.text_lines import file_encoding, read_lines
from trainway.data.sources.listing import Listing, split_of_folder
from trainway.recipes.image.data.image_files import has_image_suffix

COLUMNS = ["file", "label"]
START_LINES = 20  # in which a file shows what it is

Lines = Callable[[], Iterator[str]]


def may_hold_labels(name: str) -> bool:
    return is_table(name) or name.lower().endswith((".xml", ".txt"))


def read_export(
    name: str, listing: Listing, encoding: str | None, multi_label: bool = False
) -> Table | None:
    """Read a labelling tool's export or a plain list as a table. Return None for any other file."""
    path, suffix = Path(listing[name].path), posixpath.splitext(name.lower())[1]
    if suffix not in (".xml", ".json", ".txt", ".csv", ".tsv"):
        return None
    lines = partial(read_lines, path, name, file_encoding(path, name, encoding))
    start = "".join(line[:4096] for line in islice(filter(str.strip, lines()), START_LINES))
    if suffix == ".xml":
        return _cvat(path, name) if "<annotations>" in start else None
    if suffix == ".json":
        is_datumaro = start.lstrip().startswith("{") and '"categories"' in start
        return _datumaro(parse_json(lines, name), name) if is_datumaro else None
    if not has_image_suffix(_fields(start.partition("\n")[0])[0]):
        return None
    return _plain_list(lines, name, _class_list_beside(name, listing, encoding), multi_label)


def _cvat(path: Path, name: str) -> Table:
    """Read a file of cVAT for images 1.1, in which a tag is the label of a whole image."""
    rows = []
    try:
        for _, element in ElementTree.iterparse(path):
            if element.tag == "image":
                tags = dict.fromkeys(tag.get("label", "") for tag in element.iter("tag"))
                rows.append((element.get("name", ""), list(tags), element.get("subset", "")))
                element.clear()
    except ElementTree.ParseError as error:
        raise BadInput(
            f"{name} is not whole XML: {error}.", "Export it again.", code="label.invalid_xml"
        ) from error
    has_splits = all(split_of_folder(subset) for _, _, subset in rows)
    objects = [
        {"file": posixpath.join(subset, file), "label": labels}
        | ({"split": subset} if has_splits else {})
        for file, labels, subset in rows
    ]
    return table_of(name, objects)


def _datumaro(export: dict[str, Any], name: str) -> Table | None:
    """Read Datumaro's `annotations/SUBSET.json`, whose images are in `images/SUBSET`.

    CVAT writes this format too.
    """
    subset = posixpath.splitext(posixpath.basename(name))[0]
    try:
        classes = [label["name"] for label in export["categories"]["label"]["labels"]]
        objects = [
            {
                "file": f"images/{subset}/{item.get('image', {}).get('path') or item['id']}",
                "label": [
                    classes[annotation["label_id"]]
                    for annotation in item.get("annotations", [])
                    if annotation["type"] == "label"
                ],
            }
            for item in export["items"]
        ]
    except (LookupError, TypeError, AttributeError):  # as for COCO, which has categories too
        return None
    return table_of(name, objects)


def _fields(line: str, multi_label: bool = False) -> list[str]:
    """Split a line of a plain list into its file and its label.

    A file's name may hold spaces, so it reaches to its suffix.
    """
    for separator in "\t,;":
        if has_image_suffix((cells := line.split(separator))[0].strip(' "\n')):
            if multi_label:
                file, *labels = next(csv.reader([line.strip()], delimiter=separator))
                return [file.strip(), ",".join(labels).rstrip(",")]
            return [cell.strip(' "\n') for cell in cells[:2]]
    if (match := re.fullmatch(r"(.+?\.\w{3,4}) +(.+)", line.strip())) is None:
        return [line.strip()]
    numbers = match[2].split()  # Several numbers are several labels.
    is_list = len(numbers) > 1 and all(map(str.isdecimal, numbers))
    return [match[1], json.dumps(numbers) if is_list else match[2]]


def _plain_list(lines: Lines, name: str, classes: list[str], multi_label: bool) -> Table:
    """Read lines of a file and its label, without a header, as ImageNet's relatives have them."""

    def records() -> Records:
        return (
            (number, _fields(line, multi_label))
            for number, line in enumerate(lines(), 1)
            if line.strip()
        )

    return Table(name, COLUMNS, records, class_names={"label": classes} if classes else {})


def _class_list_beside(name: str, listing: Listing, encoding: str | None) -> list[str]:
    """Read `synsets.txt`, which names the numbers in a plain list, from zero."""
    file = posixpath.join(posixpath.dirname(name), "synsets.txt")
    if file not in listing:
        return []
    path = Path(listing[file].path)
    return [line.strip() for line in read_lines(path, file, file_encoding(path, file, encoding))]
