"""Reading labels from tables that have a column of 0 and 1 for each class."""

import json
from collections import Counter
from itertools import islice

from trainway.core.errors import BadInput
from trainway.data.formats.cells import is_total
from trainway.data.formats.table import Records, Table
from trainway.data.labels.label_cells import label_key

MOSTLY = 0.9  # of a column's cells are 0 or 1, if it stands for a class
FLAG_WORDS = {"true": True, "false": False, "yes": True, "no": False}
ROWS_TRIED = 20


def from_one_hot(table: Table, kept: list[str]) -> Table | None:
    """Convert a table's one-hot columns into one column `label`.

    Returns:
        None unless all but the `kept` columns are such. Roboflow's `_classes.csv` may have others.

    Raises:
        BadInput: If a class's column has another value here or there.
    """
    others = [column for column in table.columns if column not in kept]
    rows, flags = 0, Counter[str]()
    for _, row in table.rows:
        rows += 1
        flags.update(column for column in others if _flag(row[column]) is not None)
    classes = [column for column in others if flags[column] > MOSTLY * rows]
    if len(classes) < 2 or not (classes == others or table.name.endswith("_classes.csv")):
        return None

    def records() -> Records:
        for line, row in table.rows:
            if is_total(row) and any(_flag(row[column]) is None for column in classes):
                yield line, [*(row[column] for column in kept), ""]
                continue
            labels = [column for column in classes if _flag(row[column])]
            for column in (column for column in classes if _flag(row[column]) is None):
                raise BadInput(
                    f"{table.name}, line {line}: {column} is {row[column]!r}, and not 0 or 1.",
                    "Correct it, or remove the line.",
                    code="label.not_one_hot",
                )
            yield line, [*(row[column] for column in kept), json.dumps(labels)]

    return Table(table.name, [*kept, "label"], records, warnings=table.warnings)


def are_flags(table: Table, columns: list[str]) -> bool:
    """Tell whether these columns begin with nothing but 0 and 1."""
    rows = (row for _, row in islice(table.rows, ROWS_TRIED))
    return all(_flag(row[c]) is not None for row in rows for c in columns)


def first_other_cell(table: Table, columns: list[str]) -> str:
    """Describe the first cell of these columns that is neither 0 nor 1, or return "" if there is none."""
    found = (
        f"In line {line}, {column} is {row[column][:40]!r}."
        for line, row in table.rows
        for column in columns
        if _flag(row[column]) is None
    )
    return next(found, "")


def _flag(cell: str) -> bool | None:
    if (key := label_key(cell)) in FLAG_WORDS:
        return FLAG_WORDS[key]
    try:
        return {0.0: False, 1.0: True}.get(float(key))
    except ValueError:
        return None
