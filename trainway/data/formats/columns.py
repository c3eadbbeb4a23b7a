"""Inferring each column's kind, and the style in which its numbers and dates are written."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from trainway.core.errors import Question
from trainway.data.formats import cells
from trainway.data.formats.table import Table, key_of
from trainway.execution.workers import chunks
from trainway.models.inference.categories import category
from trainway.models.inference.values import READERS as READERS
from trainway.models.inference.values import STYLES as STYLES
from trainway.models.inference.values import ZERO_DATE
from trainway.spec.model import Data

CELLS_AT_ONCE = 500_000
MAX_DISTINCT = 1000  # that are counted
NEARLY_ALL = 0.9  # of a column's cells are numbers, so the others are mistakes
WORDS_OF_A_TEXT = 3
MANY_ROWS = 50  # from which whole numbers without a gap or a repeat are no accident
DENSE = 1.25  # times the rows that such numbers may span, since some rows may have been removed
LONG_NUMBER = 10**5  # from which numbers of one length look as if they were issued
ROW_NUMBER = re.compile(r"id|index|row|row ?(id|no|number)|unnamed: \d+|index level \d+")
IDENTIFIER = re.compile(
    r"(^| )(ids?|idx|uu?id|guid|pk|key|identifier|serial|ref|reference|mrn|sku|ssn)( |$)"
    r"|( |^)(no|nr|nbr|num|number|nummer|code|#)$|^#|\w{3}(id|(?<!wave)number|nummer)$"
)
# These things are known by a number, so a column may be called after the thing alone.
NUMBERED_THING = re.compile(
    r"(^| )(acct|acc|account|iban|card|(tele|cell)?phone|tel|telefon|mobile|msisdn|fax|transaction|"
    r"txn|trx|invoice|receipt|order|ticket|booking|policy|claim|contract|case|record|customer|cust|"
    r"client|user|member|patient|employee|student|subject|passport|barcode|ean|upc|isbn|imei)$"
)
MEASURE = re.compile(r"(^| )(per|total|sum|avg|mean|max|min|balance|cost|revenue|sales|spend)( |$)")
ENGLISH_IN_ID = re.compile(r"(aid|bid|oid|valid|liquid|fluid|solid|acid|lipid|humid|grid|hybrid)$")
# Such a column may hold each whole number once, and still be a feature.
QUANTITY = re.compile(
    r"^[a-z]?$|(^| )(time|year|month|week|day|hour|minute|second|step|period|epoch|age|size|value|"
    r"amount|price|count|score|length|weight|height|rank|feature|signal)s?( |$)"
)
STYLE_SETTINGS = {
    "number": (
        "data.decimal",
        {"point": "decimals follow a point", "comma": "they follow a comma"},
    ),
    "date": ("data.dates", {"day-first": "the day comes first", "month-first": "the month does"}),
}

Value = float | str | None


@dataclass
class Tally:
    """Statistics of a column's cells."""

    present: int = 0
    missing: int = 0
    words: int = 0
    whole: bool = True
    repeats: bool = False
    lowest: float = math.inf
    highest: float = -math.inf
    tracked: int = 0  # cells, until `distinct` was full
    distinct: set[str] = field(default_factory=set)
    readable: Counter[str] = field(default_factory=Counter)  # by style
    unreadable: dict[str, str] = field(default_factory=dict)  # by style, the first such cell
    ambiguous: dict[str, str] = field(
        default_factory=dict
    )  # by kind, the first cell with two readings

    def take(self, raw: str, count: int, missing: Collection[str] | None = None) -> None:
        """Add `count` occurrences of a cell to the statistics."""
        if cells.is_missing(cell := cells.tidy(raw), missing) or ZERO_DATE.fullmatch(cell):
            self.missing += count
            return
        self.present += count
        self.words += count * len(cell.split())
        self.repeats |= count > 1 or cell.casefold() in self.distinct
        if len(self.distinct) <= MAX_DISTINCT:
            self.distinct.add(cell.casefold())
            self.tracked += count
        for kind, styles in STYLES.items():
            values = [READERS[kind](cell, style) for style in styles]
            for style, value in zip(styles, values, strict=True):
                if value is None:
                    self.unreadable.setdefault(style, cell)
                else:
                    self.readable[style] += count
            if None not in values and values[0] != values[1]:
                self.ambiguous.setdefault(kind, cell)
            if kind == "number" and values != [None, None]:
                number = next(value for value in values if value is not None)
                self.lowest, self.highest = min(self.lowest, number), max(self.highest, number)
                self.whole &= all(value is None or value.is_integer() for value in values)
                self.unreadable |= {s: self.unreadable.get(s, cell) for s in STYLES["date"]}
                return

    @property
    def is_nearly_unique(self) -> bool:
        """Whether nearly all cells differ, since a few rows may have been entered twice."""
        return self.present >= 10 and len(self.distinct) >= NEARLY_ALL * self.tracked

    def share(self, kind: str) -> float:
        """Return the share of the present cells that parse as this kind, `number` or `date`."""
        return max(self.readable[style] for style in STYLES[kind]) / max(1, self.present)


def tally_columns(
    rows: Iterable[dict[str, str]], columns: list[str], missing: Collection[str] | None = None
) -> dict[str, Tally]:
    """Gather the statistics of these columns in one pass over the rows."""
    tallies = {column: Tally() for column in columns}
    for chunk in chunks(rows, max(1, CELLS_AT_ONCE // max(1, len(columns)))):
        for column, tally in tallies.items():
            for cell, count in Counter(row[column] for row in chunk).items():
                tally.take(cell, count, missing)
    return tallies


def infer_kind(column: str, tally: Tally) -> tuple[str, str]:
    """Infer a column's kind, and return it with the reason if it is `ignore`."""
    if not tally.present:
        return "ignore", "it is empty"
    if reason := _why_an_identifier(column, tally):
        return "ignore", reason
    for kind in STYLES:
        if tally.share(kind) >= NEARLY_ALL:
            return kind, ""
    varied = len(tally.distinct) > min(MAX_DISTINCT, max(10, tally.present // 5))
    if varied and tally.words >= WORDS_OF_A_TEXT * tally.present:
        return "text", ""
    if varied and not tally.repeats:
        return "ignore", "no two rows share a value"
    return "category", ""


def may_identify(column: str, tally: Tally) -> bool:
    """Tell whether a column's cells look like identifiers, though its name does not say so."""
    if not tally.whole or tally.repeats or tally.present < MANY_ROWS or tally.lowest < LONG_NUMBER:
        return False
    has_one_length = len(f"{tally.lowest:.0f}") == len(f"{tally.highest:.0f}")
    name = words_of(column)
    return has_one_length and not (is_quantity(name) or {"date", "timestamp"} & set(name.split()))


def words_of(column: str) -> str:
    """Split a column's name into lower-case words, so that `customerId` is `customer id`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|#", column)).casefold()


def id_column(names: Iterable[str]) -> str | None:
    """Find the column called `id`, or else the first that is called like `Listing ID` or `customerId`."""
    ids = [name for name in names if words_of(name).split()[-1:] == ["id"]]
    return min(ids, key=lambda name: key_of(name) != "id", default=None)


def is_row_number(column: str) -> bool:
    return bool(ROW_NUMBER.fullmatch(key_of(column)))


def is_named_as_identifier(column: str) -> bool:
    """Tell whether a column is called like `id`, `customerId`, `Order No` or `account`."""
    name = words_of(column)
    is_key = IDENTIFIER.search(name) and not ENGLISH_IN_ID.search(name)
    is_numbered = NUMBERED_THING.search(name) and not is_quantity(name)
    return bool(is_row_number(column) or is_key or is_numbered)


def is_quantity(name: str) -> bool:
    return bool(QUANTITY.search(name) or MEASURE.search(name))


def _why_an_identifier(column: str, tally: Tally) -> str | None:
    """Return why a column is an identifier, or None if it is not.

    Either its name says so and its cells bear that out, or its cells count the rows.
    """
    name = words_of(column)
    is_date = tally.share("date") >= NEARLY_ALL
    if not tally.whole or is_date or tally.words >= WORDS_OF_A_TEXT * tally.present:
        return None
    many = len(tally.distinct) > min(MAX_DISTINCT, tally.present / 4)
    if many and is_row_number(column):
        return "it numbers the rows"
    if key_of(column).endswith(" id") and not tally.repeats:
        return "it numbers the rows"
    if tally.is_nearly_unique and IDENTIFIER.search(name) and not ENGLISH_IN_ID.search(name):
        return "it identifies the rows"
    is_numbered = NUMBERED_THING.search(name) and tally.share("number") >= NEARLY_ALL
    if tally.is_nearly_unique and is_numbered and tally.lowest >= 0 and not is_quantity(name):
        return "it identifies the rows"
    is_dense = tally.highest - tally.lowest < DENSE * tally.present
    is_counter = tally.present >= MANY_ROWS and tally.share("number") == 1 and is_dense
    if is_counter and not tally.repeats and not QUANTITY.search(name):
        return "it numbers the rows"
    return None


def infer_styles(
    table: Table,
    tallies: dict[str, Tally],
    kinds: dict[str, str],
    data: Data,
    earlier: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Infer the decimal mark or the order of dates of each column.

    A column's own cells decide, or else the other columns', or else the `earlier` styles.

    Raises:
        Question: If a cell could still be read in two ways.
    """
    styles: dict[str, str] = {}
    for kind, (usual, other) in STYLES.items():
        of_kind = {column: tallies[column] for column in kinds if kinds[column] == kind}
        sure = {
            column: usual if tally.readable[usual] > tally.readable[other] else other
            for column, tally in of_kind.items()
            if tally.readable[usual] != tally.readable[other]
        }
        chosen = data.decimal if kind == "number" else data.dates
        given = {"point": ".", "comma": ",", "auto": ""}.get(chosen, chosen)
        shown = set(sure.values())
        for column, tally in of_kind.items():
            cell = tally.ambiguous.get(kind)
            style = given or sure.get(column) or (min(shown) if len(shown) == 1 else "")
            style = style or (earlier or {}).get(column, "")
            pointed = kind == "number" and table.separator != ";" and "," not in (cell or "")
            if kind == "number" and not table.separator and not sure.get(column):
                style = usual
            if cell and not style and not pointed:
                raise Question(
                    f"{locate_cell(table, column, cell)}: {column} is {cell}, which can be read in two ways.",
                    *STYLE_SETTINGS[kind],
                    code="table.ambiguous_cell",
                )
            if style:
                styles[column] = style
    return styles


def locate_cell(table: Table, column: str, cell: str) -> str:
    """Name the file and the first line in which a column has this cell."""
    index = table.header.index(column)
    lines = (n for n, row in table.records() if cell in map(cells.tidy, row[index : index + 1]))
    return f"{table.name}, line {next(lines)}"


def cell_parser(
    column: str,
    kind: str,
    style: str | None,
    missing: Collection[str] | None = None,
    keeps_case: bool = False,
) -> Callable[[str], Value]:
    """Build the parser of a column's cells, which raises ValueError for a cell of another kind."""

    @lru_cache(maxsize=4096)
    def read(raw: str) -> Value:
        if kind not in READERS:
            return category(cells.tidy(raw), missing, keeps_case) or None
        if cells.is_missing(cell := cells.tidy(raw), missing):
            return None
        if kind == "date" and ZERO_DATE.fullmatch(cell):
            return None
        if (value := READERS[kind](cell, style or STYLES[kind][0])) is None:
            raise ValueError(f"{column} is {cell[:80]!r}, which is not a {kind}")
        return value

    return read
