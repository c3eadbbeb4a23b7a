"""Which cells are missing, and which spell the same category.

Reading a dataset and predicting must agree on this, so the file is copied into each model of tables.
"""

import re
import unicodedata
from collections.abc import Collection

MISSING = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014", ".", "na", "n/a", "n.a.", "nan", "null", "none", "\\n"}
    | {"<na>", "nat", "inf", "-inf", "infinity", "-infinity"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#num!"}
    | {"#ref!", "#name?", "#null!", "#spill!", "#calc!"}
    | {"#wert!", "#zahl!", "#bezug!", "#valeur!", "#n/d"}
)


def category(value: object, missing: Collection[str] | None = None) -> str:
    """Return a category without its letter case and any trailing `.0`. A missing value is empty."""
    word = " ".join(unicodedata.normalize("NFC", str(value)).casefold().split())
    words = MISSING - {"none"} if missing is None else {"", *map(str.casefold, missing)}
    is_missing = value is None or word in words
    return "" if is_missing else re.sub(r"^(-?\d+)\.0$", r"\1", word)
