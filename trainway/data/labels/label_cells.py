"""Parsing a cell of labels, in one way for images, texts and tables."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from trainway.data.formats.cells import is_missing, tidy
from trainway.data.labels.tags import NOTHING, is_bracketed, items_in, tags_of, to_label
from trainway.data.questions import ask
from trainway.data.store.manifest import once_for_each_tag
from trainway.data.store.samples import Sample
from trainway.models.inference.categories import MISSING
from trainway.spec.model import Data

USUAL_COLUMNS = ("label", "labels", "class", "category", "target", "class name", "label name")
SHORT_WORDS = {"no", "ok", "ja", "si", "up", "on", "y", "n", "t", "f"}
UNLABELLED_WORDS = {"unlabeled", "unlabelled", "no_label", "no label"}
# `none` and a dash are missing features, but may well be classes.
NO_LABEL = (MISSING - {"none", "-", "--", "–", "—", "."}) | UNLABELLED_WORDS  # noqa: RUF001


def is_unlabelled(cell: str, missing: Collection[str] | None = None) -> bool:
    return tidy(cell).casefold() in NO_LABEL if missing is None else is_missing(tidy(cell), missing)


def labels_in(cell: str, missing: Collection[str] | None = None) -> list[str]:
    """List a cell's labels. Tools that allow several write a list, even of one."""
    if cell.startswith(("[", '{"choices"')):
        for spelling in (cell, cell.replace("'", '"')):  # pandas writes lists as Python does
            with suppress(ValueError, RecursionError):
                value = json.loads(spelling)
                items = map(str, value["choices"] if isinstance(value, dict) else value)
                return [item for item in items if not is_unlabelled(item, missing)]
    return [] if is_unlabelled(cell, missing) else [cell]


def tidy_label(cell: str) -> str:
    """Normalize a label's spacing and trailing zeros.

    A column with a missing value is saved as decimals, so 1.0 is 1.
    """
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(tidy(cell).split()))


def label_key(cell: str) -> str:
    """Return the key that all spellings of a label share."""
    return tidy_label(cell).casefold()


def tags_in(cell: str, separator: str) -> list[str]:
    """List a multi-label cell's labels, from a list or from words with `separator` between them.

    Raises:
        ValueError: If the cell holds something else than their names or numbers.
    """
    cell = tidy(cell)
    if is_unlabelled(cell) or cell.casefold() in NOTHING:
        return []
    found = labels_in(cell) if _is_json_list(cell) else None
    if is_bracketed(cell) and re.search(r"""\{\s*["'](?!choices")[^"']*["']\s*:""", cell):
        raise ValueError("holds a dictionary")
    if found is None:
        found = items_in(cell) if is_bracketed(cell) else re.split(separator, cell)
    if len(found) > 2 and set(map(tidy_label, found)) <= {"0", "1"}:
        raise ValueError("holds a 0 or 1 for each label")
    return [tag for tag in found if not (is_bracketed(cell) and is_unlabelled(tag))]


def _is_json_list(cell: str) -> bool:
    with suppress(ValueError, RecursionError):
        return cell.startswith(("[", '{"choices"')) and json.loads(cell) is not None
    return False


def unify_spellings(samples: list[Sample], data: Data) -> list[Sample]:
    """Give all samples of a class the same spelling of its label.

    `Cat`, `cat ` and `cat.` are one class, under its most frequent spelling.
    """
    multi_label = data.multi_label
    single = once_for_each_tag(samples) if multi_label else samples
    spelling = choose_spellings(Counter(sample.label for sample in single), data)
    if multi_label:
        lists = {sample.label for sample in samples}
        spelling = {one: to_label(spelling[tag] for tag in tags_of(one)) for one in lists}
    return [
        s if spelling[s.label] == s.label else s._replace(label=spelling[s.label]) for s in samples
    ]


def choose_spellings(counts: Counter[str], data: Data) -> dict[str, str]:
    """Return the class of each label that is written.

    Raises:
        Question: If letter case may tell classes apart.
    """
    chosen: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        chosen.setdefault(label_key(label), tidy_label(label))
    spelling = {label: _without_full_stop(label_key(label), chosen) for label in counts}
    # But a and A are two letters.
    spelling |= {label: tidy_label(label) for label in counts if len(tidy_label(label)) == 1}
    if twins := [one for one in case_twins(counts) if len(one) > 1]:
        cause = f"The labels {', '.join(twins[:6])} differ only in letter case."
        choices = {"distinct": "they are different classes", "same": "they are spellings of one"}
        if ask(data, "label_case", cause, choices, code="label.ambiguous_case") == "distinct":
            spelling = {label: tidy_label(label) for label in counts}
    return spelling


def case_twins(counts: Counter[str]) -> list[str]:
    """List the labels whose letter case may tell classes apart, unlike that of careless typing.

    Such a spelling is frequent, and either a code like `Aa`, or has a twin where other classes have none.
    """
    by_key: dict[str, Counter[str]] = {}
    for label, count in counts.items():
        by_key.setdefault(label_key(label), Counter())[tidy_label(label)] += count
    is_tidy_elsewhere = any(len(spellings) == 1 for spellings in by_key.values())
    twins = []
    for key, spellings in by_key.items():
        total = spellings.total()
        usual = {key, key.upper(), key.title(), key.capitalize()}
        is_code = (len(key) <= 2 and key not in SHORT_WORDS) or not set(spellings) <= usual
        least = max(3, total / 20) if is_code else max(10, total / 4)
        frequent = sorted(one for one, count in spellings.items() if count >= least)
        if len(frequent) > 1 and (is_code or is_tidy_elsewhere):
            twins += frequent
    return twins


def _without_full_stop(key: str, spellings: dict[str, str]) -> str:
    return spellings.get(key.removesuffix("."), spellings[key])
