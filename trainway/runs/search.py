"""Filtering and sorting runs by any column: a fact, a tag, a metric or a setting."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_args

from trainway.core.errors import BadInput, suggest
from trainway.core.formatting import value_text, when
from trainway.runs.record import Status
from trainway.runs.run_index import IndexEntry
from trainway.runs.search_terms import CONDITION, day_in, is_condition, terms_in, unquoted
from trainway.spec.migrations import Tree
from trainway.spec.model import Data, Spec

# Each fact's key in a brief.
FACTS = {"run": "run_id", "name": "name", "status": "status", "score": "score", "model": "model"}
FACTS |= {"dataset": "dataset", "flow": "flow", "target": "target", "started": "created"}
FACTS |= {"seconds": "seconds", "tags": "tags", "note": "note", "cause": "cause", "user": "user"}
SEARCHED = ["run_id", "name", "title", "status", "flow", "dataset", "model", "target", "profile"]
SEARCHED += ["note", "cause"]
OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
PREFIXES = ("", "metrics.", "tags.", "params.")


Applies = Callable[[str, str], bool]  # whether a recipe uses a setting


@cache
def _defaults() -> Tree:
    flat = Spec(name="any", data=Data(source="any")).flat() | {"data.source": None}
    return {key: value for key, value in flat.items() if key != "name"}


@dataclass(frozen=True)
class RunRow:
    """A run in a list. `row[column]` is its value in a column, or None.

    The columns are `run`, `name`, `user`, `status`, `score`, `model`, `dataset`, `flow`, `target`,
    `started`, `seconds`, `tags`, `note` and `cause`; and `tags.KEY`, `metrics.NAME` and any setting.
    A script's own settings are `params.NAME`, as are the parameters of a run that Trainway did not make.
    `git.commit`, `git.branch`, `git.remote` and `git.dirty` describe its repository.
    """

    _entry: IndexEntry
    _applies: Applies

    @property
    def id(self) -> str:
        """The run's id."""
        return self._entry["run_id"]

    @property
    def metric(self) -> str | None:
        """The metric that the run's `score` measures."""
        return self._entry["metric"]

    @property
    def profile(self) -> str:
        """The name or file of its target's profile."""
        return self._entry["profile"]

    @property
    def is_doubted(self) -> bool:
        """Whether a warning, such as of a leak, says that its score may be too good."""
        return self._entry["is_doubted"]

    @property
    def is_waiting(self) -> bool:
        """Whether its job is in a queue, though its status is `running`."""
        return self._entry["is_waiting"]

    @property
    def is_read_only(self) -> bool:
        """Whether it is in MLflow only, since another home or another tool made it."""
        return self._entry["is_read_only"]

    def __getitem__(self, column: str) -> Any:
        entry, (section, _, key) = self._entry, column.partition(".")
        if column == "name":
            return entry["title"] or entry["name"]
        if column in FACTS:
            return self._fact(FACTS[column])
        if section in ("tags", "metrics"):
            return entry["tags" if section == "tags" else "metrics"].get(key)
        settings = entry["settings"]
        if column in settings:
            return settings[column]
        recipe = str(settings.get("recipe", _defaults()["recipe"]))
        if not self.is_read_only and column in _defaults() and self._applies(recipe, column):
            return _defaults()[column]
        return settings.get(f"params.{column}")  # A script may have a `train.lr` of its own.

    def _fact(self, key: str) -> object:
        facts: Mapping[str, object] = self._entry
        return facts[key]

    def mentions(self, word: str) -> bool:
        """Tell whether a word, in folded case, occurs in the run's searched facts or its tags."""
        texts = [str(self._fact(key) or "") for key in SEARCHED]
        texts += [self._entry["user"]] if self.is_read_only else []
        texts += [f"{key} {value}" for key, value in self._entry["tags"].items()]
        if any(word in text.casefold() for text in texts):
            return True
        day = day_in(word)
        return day is not None and when(self["started"]).startswith(day)

    def _names_in(self, column: str) -> list[object]:
        """List what equals its value in a column, such as `digits` for the dataset `digits:3`."""
        entry, value = self._entry, self[column]
        others: Mapping[str, list[object]] = {
            "dataset": [str(value).rpartition(":")[0]],
            "model": [str(value).rpartition("/")[0]],
            "name": [entry["name"]],
            "target": [entry["profile"]],
            "tags": [*entry["tags"], *entry["tags"].values()],
        }
        return [value, *others.get(column, ())]


def columns_of(entries: Sequence[IndexEntry]) -> list[str]:
    """List the facts, metrics and tags; then the settings that any run has changed, and the others."""

    def keys(part: Literal["metrics", "tags", "settings"]) -> list[str]:
        return sorted({key for entry in entries for key in entry[part]})

    named = [f"{part}.{key}" for part in ("metrics", "tags") for key in keys(part)]
    return list(dict.fromkeys([*FACTS, *named, *keys("settings"), *_defaults()]))


def column_called(name: str, columns: Sequence[str]) -> str:
    """Find a column by its name, in any letter case. A metric or a tag may go without its prefix."""
    folded = {column.casefold(): column for column in columns}
    folded.setdefault("time", "seconds")  # as the lists head that column
    for prefix in PREFIXES:
        if prefix + name in columns:
            return prefix + name
        if found := folded.get(prefix + name.casefold()):
            return found
    if name.startswith(PREFIXES[1:]):  # No run has it yet.
        return name
    short = [re.sub(r"^(metrics|tags|params)\.", "", column) for column in columns]
    raise BadInput(
        f"No run has a column called {name}.", suggest(name, short), code="search.unknown_column"
    )


def search(
    entries: Sequence[IndexEntry],
    applies: Applies,
    text: str,
    statuses: Iterable[str],
    where: Iterable[str],
    sort: str,
) -> list[RunRow]:
    """Filter index entries by words, statuses and conditions, and sort them.

    `Runs.search` has the syntax.
    """
    rows, columns, wanted = [RunRow(one, applies) for one in entries], columns_of(entries), set()
    for status in statuses:
        if status.lower() not in get_args(Status):
            raise BadInput(
                f"{status} is not a status.",
                suggest(status, get_args(Status)),
                code="search.unknown_status",
            )
        wanted.add(status.lower())
    if not rows:
        return []
    terms = _join_values(terms_in(text), rows, columns)
    tests = [_parse_condition(one, columns) for one in [*where, *filter(is_condition, terms)]]
    plain = [unquoted(term).casefold() for term in terms if not is_condition(term)]
    rows = [
        row
        for row in rows
        if (not wanted or row["status"] in wanted)
        and all(map(row.mentions, plain))
        and all(test(row) for test in tests)
    ]
    column = column_called(sort.removeprefix("-"), columns)
    having = [row for row in rows if not _is_empty(row[column])]
    having.sort(key=lambda row: _sort_key(row[column]), reverse=sort.startswith("-"))
    return having + [row for row in rows if _is_empty(row[column])]


def _join_values(terms: list[str], rows: Sequence[RunRow], columns: Sequence[str]) -> list[str]:
    """Join a condition with the words after it, where some run has them all as its value.

    So `team=computer vision` needs no quotation marks.
    """
    joined = []
    while terms:
        count = 1
        if len(terms) > 1 and is_condition(terms[0]) and (match := CONDITION.fullmatch(terms[0])):
            column = column_called(unquoted(match[1]), columns)
            values = {value_text(row[column]).casefold() for row in rows}
            longer = (
                n
                for n in range(len(terms), 1, -1)
                if " ".join([match[3], *terms[1:n]]).casefold() in values
            )
            count = next(longer, 1)
        joined.append(" ".join(terms[:count]))
        terms = terms[count:]
    return joined


def _is_empty(value: object) -> bool:
    return value is None or value in ("", {})


def _parse_condition(condition: str, columns: Sequence[str]) -> Callable[[RunRow], bool]:
    """Parse a condition like `accuracy>0.9` into a predicate on rows."""
    if not (match := CONDITION.fullmatch(condition)):
        raise BadInput(
            f"{condition} is not a condition.",
            "Write it like 'accuracy>0.9'.",
            code="search.bad_condition",
        )
    if not match[3] and match[2] not in ("=", "==", "!="):
        cause = f"{condition.strip()} lacks a value."
        raise BadInput(cause, "Write it like 'accuracy>0.9'.", code="search.bad_condition")
    column, compare = column_called(unquoted(match[1]), columns), OPERATORS[match[2]]
    bound = _sort_key(unquoted(match[3]))
    if column == "started" and (day := day_in(unquoted(match[3]))):
        return lambda row: compare(when(row[column])[: len(day)], day)

    def test(row: RunRow) -> bool:
        if row[column] is None:
            return compare is operator.ne
        if compare in (operator.eq, operator.ne):
            return compare(bound in map(_sort_key, row._names_in(column)), True)
        value = _sort_key(row[column])
        if value[0] != bound[0]:
            if isinstance(row[column], float):
                raise BadInput(
                    f"{match[3]!r} is not a number, which {match[1]} is.",
                    code="search.not_a_number",
                )
            return False
        return compare(value, bound)

    return test


def _sort_key(value: object) -> tuple[int, Any]:
    """Return a sort key: numbers by size, also when written as text, and `pets/10` after `pets/9`."""
    text = value_text(value)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return 0, number
    return 1, re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold())
