"""The scores that a custom recipe gives as a list with an item for each sample, in rows of JSON.

JSON keeps neither an array's type nor the shape of an empty one, so a row has those beside the values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainway.evaluation.rows import Row


class ScoresRow(Row, total=False):
    """The row of a custom recipe."""

    layouts: dict[str, Any]  # by name, the `layout_of` each listed score


def to_json(item: Any) -> Any:
    """Replace each array in a nest of dictionaries and lists by its values."""
    if isinstance(item, dict):
        return {key: to_json(part) for key, part in item.items()}
    if isinstance(item, list):
        return list(map(to_json, item))
    return item.tolist() if isinstance(item, np.ndarray | np.generic) else item


def layout_of(item: Any) -> Any:
    """Replace each array in a nest by a text with its type and shape, and other values by None."""
    if isinstance(item, dict):
        return {key: layout_of(part) for key, part in item.items()}
    if isinstance(item, list):
        return list(map(layout_of, item))
    if isinstance(item, np.ndarray):
        return " ".join(map(str, (item.dtype.str, *item.shape)))
    return None


def _from_json(values: Any, layout: Any) -> Any:
    if isinstance(layout, dict):
        return {key: _from_json(values[key], part) for key, part in layout.items()}
    if isinstance(layout, list):
        return list(map(_from_json, values, layout))
    if layout is None:
        return values
    dtype, *shape = layout.split()
    return np.array(values, dtype).reshape(list(map(int, shape)))


def arrays_of(rows: Sequence[ScoresRow]) -> dict[str, np.ndarray]:
    """Join the rows' scores into what `Recipe.metrics` takes. A listed score is an array of objects."""
    arrays = {}
    for name in rows[0]["scores"]:
        if any(name in row.get("layouts", {}) for row in rows):
            items = (_item_of(row, name) for row in rows)
            arrays[name] = np.fromiter(items, object, len(rows))
        else:
            arrays[name] = np.array([row["scores"][name] for row in rows])
    return arrays


def _item_of(row: ScoresRow, name: str) -> Any:
    values, layouts = row["scores"][name], row.get("layouts", {})
    # The champion's copy of the recipe may give as a tensor what the challenger's lists.
    return _from_json(values, layouts[name]) if name in layouts else np.array(values)
