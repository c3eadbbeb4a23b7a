"""Label Studio's exports. Its CSV and JSON_MIN have a row for each annotation of each task."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from trainway.data.formats.table import Records, Table, key_of

BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time")


def is_export(table: Table) -> bool:
    return {"id", "annotation_id"} <= set(table.columns)


def flatten_tasks(objects: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Flatten Label Studio's full JSON into the layout of JSON_MIN, with plain lists of labels.

    Any other list comes back as it is.
    """
    if not _are_tasks(objects):
        if all("id" in row and "annotation_id" in row for row in objects):
            return [{key: plain_labels(value) for key, value in row.items()} for row in objects]
        return objects
    blanks = dict.fromkeys(annotated_columns(objects))
    return [row for number, task in enumerate(objects) for row in _rows_of(task, number, blanks)]


def annotated_columns(objects: list[dict[str, Any]]) -> list[str]:
    """List the columns that hold annotators' choices.

    A task's data may also have an older label, which was imported with it.
    """
    if not _are_tasks(objects):
        return []
    annotations = (one for task in objects for one in task["annotations"] if isinstance(one, dict))
    return list({name: None for one in annotations for name in _choices_of(one)})


def _are_tasks(objects: list[dict[str, Any]]) -> bool:
    return all(
        isinstance(task.get("data"), dict) and isinstance(task.get("annotations"), list)
        for task in objects
    )


def _rows_of(task: dict[str, Any], number: int, blanks: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a row for each accepted annotation of a task.

    A task that was skipped, or has only a model's predictions, is a row without a label.
    """
    annotations = [one for one in task["annotations"] if isinstance(one, dict)]
    submitted = [one for one in annotations if not one.get("was_cancelled")]
    accepted = [one for one in submitted if one.get("ground_truth")] or submitted
    for annotation in accepted or [{}]:
        about = {"id": task.get("id", number), "annotation_id": annotation.get("id")}
        yield task["data"] | about | blanks | _choices_of(annotation)


def _choices_of(annotation: dict[str, Any]) -> dict[str, list[str]]:
    """Collect an annotation's labels by control. One with `perRegion` has a result for each region."""
    found: dict[str, list[str]] = {}
    for result in annotation.get("result") or []:
        value = result.get("value") or {}
        if "choices" in value or "taxonomy" in value:
            name = result.get("from_name", "choice" if "choices" in value else "taxonomy")
            found[name] = labels_of([*found.get(name, []), value])
    return found


def plain_labels(value: object) -> object:
    """Rewrite a value of JSON_MIN or CSV that has a taxonomy, or choices of regions, as its labels."""
    if not (isinstance(value, list) and value):
        return value
    are_labels = (
        isinstance(one, str) or (isinstance(one, dict) and {"choices", "taxonomy"} & set(one))
        for one in value
    )
    return labels_of(value) if all(are_labels) else value


def with_plain_labels(table: Table, column: str | None = None) -> Table:
    """Apply `plain_labels` to the cells of an export in CSV, or to those of one column."""
    if not (is_export(table) and table.separator):
        return table
    is_wanted = [column is None or key_of(name) == key_of(column) for name in table.header]

    def rewrite(cell: str) -> str:
        with suppress(ValueError, RecursionError):
            if cell.startswith("[") and (plain := plain_labels(value := json.loads(cell))) != value:
                return json.dumps(plain)
        return cell

    def records() -> Records:
        for line, cells in table.records():
            wanted = zip(cells, chain(is_wanted, repeat(False)), strict=False)
            yield line, [rewrite(cell) if is_label else cell for cell, is_label in wanted]

    return table.with_records(records)


def labels_of(value: object) -> list[str]:
    """List the different labels in a control's value, or in a list of its values for several regions.

    A taxonomy's label is its whole path, since two branches may each have a leaf like `Other`.
    """
    if isinstance(value, list):
        return list(dict.fromkeys(label for one in value for label in labels_of(one)))
    if isinstance(value, dict) and ("choices" in value or "taxonomy" in value):
        chosen = value.get("choices", value.get("taxonomy"))
        paths = chosen if isinstance(chosen, list) else [chosen]
        return [" > ".join(map(str, one)) if isinstance(one, list) else str(one) for one in paths]
    return [str(value)]


def path_in(address: str) -> str:
    """Return the file that a task's address stands for. A plain path comes back as it is."""
    if not re.match(r"\w\w+://|/data/(upload|local-files)/", address):
        return address
    try:
        url = urlsplit(address)
    except ValueError:
        return address
    return parse_qs(url.query).get("d", [unquote(url.path)])[0]


def name_before_upload(name: str) -> str:
    """Normalize a file's name so that it is the same before and after an upload.

    An upload gets a random prefix, and loses its spaces and punctuation.
    """
    return re.sub(r"^[0-9a-f]{8}-|[^-\w.]", "", name.replace(" ", "_"))
