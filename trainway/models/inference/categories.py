"""Which cells are missing, which spell the same category, and which the model never saw.

Reading a dataset and predicting must agree on this, so the file is copied into each model of tables.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

MISSING = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014", ".", "na", "n/a", "n.a.", "nan", "null", "none", "\\n"}
    | {"<na>", "nat", "inf", "-inf", "infinity", "-infinity"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#num!"}
    | {"#ref!", "#name?", "#null!", "#spill!", "#calc!"}
    | {"#wert!", "#zahl!", "#bezug!", "#valeur!", "#n/d"}
)
TRUTHS = dict.fromkeys(("true", "yes", "y", "t", "on", "ja", "wahr", "oui", "vrai", "1"), True)
TRUTHS |= dict.fromkeys(
    ("false", "no", "n", "f", "off", "nein", "falsch", "non", "faux", "0"), False
)
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)", re.ASCII)
MIN_UNKNOWN_ROWS = 5  # Fewer say too little about their column, and are only marked.


def is_missing(word: str, missing: Collection[str] | None = None) -> bool:
    """Tell whether a cell means no value. `missing` lists such cells, in place of the usual ones."""
    word = word.casefold()
    return word in MISSING if missing is None else not word or word in map(str.casefold, missing)


def category(
    value: object, missing: Collection[str] | None = None, keeps_case: bool = False
) -> str:
    """Return a category without any trailing `.0`, in lower case unless it `keeps_case`.

    A missing value is empty. `missing` lists the cells that mean no value, in place of the usual ones.
    """
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    word = " ".join(unicodedata.normalize("NFC", str(value)).split())
    if is_missing(word, missing) and (word.casefold() != "none" or missing is not None):
        return ""
    return re.sub(r"^(-?\d+)\.0$", r"\1", word if keeps_case else word.casefold())


class Vocabulary:
    """The categories that a column had in training, by each of their spellings."""

    def __init__(self, column: str, known: Iterable[object]) -> None:
        self.column = column
        self._exact = {str(value): value for value in known if category(value, ())}
        words = {text: category(text, ()) for text in self._exact}
        self._is_binary = all(word in TRUTHS for word in words.values())
        # Among other categories, a lone `F` or `NO` is no truth value.
        truths = {TRUTHS.get(word) for word in words.values() if not word.isdecimal()}
        self._has_truths = self._is_binary or {True, False} <= truths
        self._spelt: dict[object, list[object]] = {}
        for text, word in words.items():
            for key in self._keys(word):
                self._spelt.setdefault(key, []).append(self._exact[text])

    def _keys(self, word: str) -> Iterator[object]:
        """Yield what a word may be known by, the closest first."""
        yield word
        if NUMBER.fullmatch(word):
            yield "number", Decimal(word)
        if word in TRUTHS and (self._is_binary if word.isdecimal() else self._has_truths):
            yield "truth", TRUTHS[word]

    def find(self, text: str) -> object | None:
        """Return the category that a cell spells, or None if it was never seen.

        Raises:
            ValueError: If it may be either of two categories.
        """
        if text in self._exact:
            return self._exact[text]
        for key in self._keys(category(text, ())):
            if len(found := self._spelt.get(key, [])) > 1:
                raise ValueError(
                    f"{self.column} is {text[:80]!r}, which may be {found[0]!r} or {found[1]!r}"
                )
            if found:
                return found[0]
        return None


def refusals(unknown: Mapping[str, int], rows: int, excused: Collection[str]) -> dict[str, str]:
    """Return the error of each column in which most of one input's rows have an unknown category.

    Args:
        unknown: By column, how many rows have one.
        rows: How many rows of the input were answered.
        excused: The columns that were mostly unknown in the held-out data too.
    """
    return {
        column: f"{column} has a category that the model never saw, in {count:,} of {rows:,} rows; "
        "write it as in the training data, or train again"
        for column, count in unknown.items()
        if count > rows / 2 and count >= MIN_UNKNOWN_ROWS and column not in excused
    }


def refusal_for(answer: Mapping[str, Any], refused: Mapping[str, str]) -> str | None:
    """Return the error that replaces an answer, if its unknown category is in a refused column."""
    return next((refused[name] for name in answer.get("unknown") or () if name in refused), None)


def settle_frame(answers: Sequence[Mapping[str, Any]], excused: Collection[str]) -> list[Any]:
    """Turn the answers to a DataFrame into errors where their column is mostly unknown.

    Raises:
        ValueError: If no row is left with an answer.
    """
    unknown = Counter(name for answer in answers for name in answer.get("unknown") or ())
    refused = refusals(unknown, sum("error" not in answer for answer in answers), excused)
    settled = [
        {"unknown": one["unknown"], "error": error} if (error := refusal_for(one, refused)) else one
        for one in answers
    ]
    if settled and all("error" in answer for answer in settled):
        raise ValueError(f"Cannot read the first row: {settled[0]['error']}.")
    return settled
