"""Giving a script's model its rows with the names, order and types that they had in training.

This file is copied into each such model, beside `categories.py` and `values.py`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import pandas

if TYPE_CHECKING:
    from trainway.models.config import ModelConfig
    from trainway.models.predictions import Answer

Row = dict[str, object]
ISO = "%Y-%m-%d"


def _key(name: object) -> str:
    return " ".join(str(name).replace("_", " ").casefold().split())


def fitted_categories(model: Any) -> Iterator[tuple[str, list[object]]]:
    """Yield the categories that scikit-learn's encoders have learned of a model's own input columns."""
    if hasattr(model, "categories_") and hasattr(model, "feature_names_in_"):
        for name, known in zip(model.feature_names_in_, model.categories_, strict=True):
            yield name, known.tolist()
    elif hasattr(model, "best_estimator_"):
        yield from fitted_categories(model.best_estimator_)
    elif hasattr(model, "steps"):  # A later step sees what the first has made of the columns.
        yield from fitted_categories(model.steps[0][1])
    elif hasattr(model, "transformers_"):
        for _, part, _ in model.transformers_:
            yield from fitted_categories(part)


class Schema:
    """The columns that a script's model takes."""

    def __init__(
        self, config: ModelConfig, names: Sequence[str], model: Any, rules: Mapping[str, Any]
    ) -> None:
        """Join the training table's columns with any `names` that the loaded `model` asks for.

        `rules` has the contents of `categories.py` and `values.py`.
        """
        types = {_key(name): kind for name, kind in config.get("schema", {}).items()}
        known: dict[str, Any] = {_key(n): one for n, one in config.get("categories", {}).items()}
        known |= {_key(name): values for name, values in fitted_categories(model)}
        self.styles = {_key(name): style for name, style in config.get("styles", {}).items()}
        self.date_forms = {_key(name): one for name, one in config.get("date_forms", {}).items()}
        self.timed = set(map(_key, config.get("timed", ())))
        self.is_exact, self.rules = bool(names), rules
        names = names or [name for name in config.get("schema", ()) if _key(name) != "label"]
        self.types = {name: types.get(_key(name), "") for name in names}
        self.vocabularies = {
            name: rules["Vocabulary"](name, known[_key(name)])
            for name in names
            if _key(name) in known
        }
        self.coded = {
            name for name in self.vocabularies if any(isinstance(v, str) for v in known[_key(name)])
        }
        self.truths = {name: rules["Vocabulary"](name, [False, True]) for name in self.types}

    def frames(
        self, frame: pandas.DataFrame, notes: dict[int, Answer]
    ) -> Iterator[tuple[list[int], pandas.DataFrame]]:
        """Yield the rows that can be read as frames for the model, each with its rows' numbers.

        Rows share a frame only if their cells have the same types, or a gap in one would turn the
        others' whole numbers into floats. `notes` gets each row's `unknown` columns or its `error`.
        """
        if not self.types:
            yield list(range(len(frame))), frame
            return
        spelt = {_key(name): name for name in frame.columns}
        given = {name: name if name in frame else spelt.get(_key(name)) for name in self.types}
        absent = [name for name, found in given.items() if found is None]
        # The table does not say which of its columns the script left out, such as its label.
        if absent and (self.is_exact or len(absent) == len(given)):
            error = f"it has no {', '.join(absent[:10])}"
            notes.update({number: {"error": error} for number in range(len(frame))})
            return
        columns = {
            name: frame[found].tolist() for name, found in given.items() if found is not None
        }
        groups: dict[object, dict[int, Row]] = {}
        for number in range(len(frame)):
            unknown: list[str] = []
            try:
                row = {
                    name: self._cell(name, one[number], unknown) for name, one in columns.items()
                }
            except ValueError as error:
                notes[number] = {"error": str(error)}
                continue
            if unknown:
                notes[number] = {"unknown": unknown}
            groups.setdefault(tuple(map(type, row.values())), {})[number] = row
        for rows in groups.values():
            made = pandas.DataFrame(list(rows.values()))
            gaps = [n for n in made if self._is_text(n) and made[n].dtype.kind == "f"]
            yield list(rows), made.astype(dict.fromkeys(gaps, object))

    def _is_text(self, name: str) -> bool:
        return name in self.coded or (
            self.types[name] in ("text", "date") and name not in self.vocabularies
        )

    def _cell(self, name: str, value: Any, unknown: list[str]) -> object:
        """Convert a cell to its column's type, and add the column to `unknown` if it was never seen."""
        kind = self.types[name]
        if pandas.isna(value):
            return math.nan
        is_whole = isinstance(value, float) and value.is_integer()
        text = str(int(value) if is_whole else value)
        if name in self.vocabularies:
            if (found := self.vocabularies[name].find(text)) is not None:
                return found
            if self.rules["is_missing"](text.strip()):
                return math.nan
            unknown.append(name)
            if name in self.coded:
                return text
            kind = "boolean" if kind == "boolean" else "integer"
        if kind == "text":
            return text
        if isinstance(value, str) and self.rules["is_missing"](text.strip()):
            return math.nan
        converted = self._convert(name, kind, value, text.strip())
        if converted is None:
            wanted = {"boolean": "true or false", "date": "a date"}.get(kind, "a number")
            raise ValueError(f"{name} is {text[:80]!r}, which is not {wanted}")
        return converted

    def _convert(self, name: str, kind: str, value: Any, text: str) -> object | None:
        if kind == "boolean":
            return self.truths[name].find(text)
        if kind == "date":
            return None if self.rules["NUMBER"].fullmatch(text) else self._as_trained(name, text)
        if kind == "integer" and re.fullmatch("[-+]?[0-9]{1,18}", text):
            return int(text)
        if kind and isinstance(value, str | bool):
            cell = self.rules["tidy"](text)
            style = self.styles.get(_key(name)) or self.rules["usual_style"]("number", cell)
            value = self.rules["read_value"](name, "number", cell, style)
        try:
            number = float(value)
        except (TypeError, ValueError):
            return None if kind else value
        return int(number) if kind == "integer" and number.is_integer() else number

    def _as_trained(self, name: str, text: str) -> str:
        """Write a date in the form that the script's code parses.

        Raises:
            ValueError: If it has another, unless it is a day in ISO form and the training form is sure.
        """
        trained, (forms, time) = self.date_forms.get(_key(name)), self.rules["split_date"](text)
        if not trained or set(trained) & set(forms):
            return text
        is_day = time in ("", "00:00:00") and _key(name) not in self.timed
        if forms == (ISO,) and is_day and len(trained) == 1:
            day = datetime.strptime(re.split("[T, ]", text)[0], ISO)
            written = day.strftime(trained[0])
            if datetime.strptime(written, trained[0]) == day:  # Two digits may not hold its year.
                return written
        example = datetime(2024, 1, 1 if trained[1:] else 31).strftime(trained[0])
        raise ValueError(
            f"{name} is {text[:80]!r}, which is not a date as in training, like {example}"
        )
