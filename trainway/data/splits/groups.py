"""Finding the repeating identifier, such as a patient's, whose samples must share a split."""

from __future__ import annotations

import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trainway.core.errors import BadInput
from trainway.data.formats.columns import words_of
from trainway.data.store.samples import Sample

# Who or what gives many similar samples.
ENTITY = (
    "patient|subject|participant|person|individual|customer|cust|client|user|member|account|"
    "household|employee|student|speaker|author|player|driver|case|study|video|slide|lesion|"
    "specimen|animal|session"
)
NAMED_ENTITY = re.compile(
    rf"(^| )(({ENTITY}|pat|subj) ?(id|uuid|key|no|nr|num|number|code|name|ref|hash|email)|"
    r"mrn|ssn|pid|^email)$"
)
BARE_ENTITY = re.compile(rf"{ENTITY}")
NAMED_ID = re.compile(r"(^| )(id|uu?id|guid|identifier)$|^id ")
# The identifiers of these are categories.
CATEGORY = re.compile(
    r"(^| )(type|kind|category|cat|class|label|target|species|status|state|region|country|city|"
    r"zone|zip|postal|language|currency|brand|channel|segment|level|source|fold|annotator|"
    r"occupation|job|education|department|gender|colou?r|year|month|week|day|hour)( |$)"
)
MIN_ENTITIES, MIN_OTHER_GROUPS = 5, 20
MIN_REPEATED_SHARE = 0.1  # of the samples; fewer are rows that were entered twice
IN_PATHS = {  # with the fewest groups that each must find
    re.compile(r"([^/]+)_(?:jpe?g|png)\.rf\.[0-9a-f]+\.\w+$", re.I): MIN_ENTITIES,  # Roboflow's
    re.compile(rf"(?<![a-z])((?:{ENTITY}|pat|pt|subj?|vid)[-_ ]?(?:id)?[-_ ]?\d+)", re.I): (
        MIN_ENTITIES
    ),
}
# As in P017_2.png, scan_P017_2.png or P017/left.png.
NUMBERED_PART = re.compile(r"(?:^|/)([a-z_-]*\d+)(?:[-_ ][^/]+|/[^/]+)$", re.I)
DATE = re.compile(r"\D*(19|20)\d\d((0\d|1[0-2])(\d\d)*)?")
MIN_NUMBERED_PARTS = 10


class Grouping(NamedTuple):
    """The group of each sample, with a description of where the groups were found."""

    source: str
    groups: Sequence[str]  # for each sample; "" for one that stands alone


def may_name_groups(column: str) -> bool:
    """Tell whether a column is called like an identifier, and not like a category."""
    name = words_of(column)
    if NAMED_ENTITY.search(name) or BARE_ENTITY.fullmatch(name):
        return True
    return bool(NAMED_ID.search(name)) and not CATEGORY.search(name)


def find_in_columns(
    columns: Mapping[str, Sequence[str]], labels: Sequence[str], splits: Sequence[str]
) -> Grouping | None:
    """Choose the column whose identifiers repeat. A person's comes first, and then the coarsest.

    Args:
        columns: By name, each sample's value, or "" where it is missing.
        labels: Each sample's class, or "" where the data has none.
        splits: Each sample's split. Rows that are numbered afresh in each do not repeat.
    """
    found = []
    for column, values in columns.items():
        name, distinct = words_of(column), set(values) - {""}
        are_numbered = all(re.search(r"\d", value) for value in distinct)
        is_entity = bool(
            NAMED_ENTITY.search(name) or (BARE_ENTITY.fullmatch(name) and are_numbered)
        )
        fewest = MIN_ENTITIES if is_entity else MIN_OTHER_GROUPS
        if may_name_groups(column) and _are_groups(values, labels, splits, fewest):
            found.append((not is_entity, len(distinct), column))
    return Grouping(min(found)[2], columns[min(found)[2]]) if found else None


def find_in_paths(samples: Sequence[Sample]) -> Grouping | None:
    """Find the part of the images' paths that names a patient, a video or the like."""
    labels, splits = [sample.label for sample in samples], [sample.split for sample in samples]
    for pattern, fewest in (*IN_PATHS.items(), (NUMBERED_PART, MIN_NUMBERED_PARTS)):
        groups = [_group_in(sample.path, pattern) for sample in samples]
        if not _are_groups(groups, labels, splits, fewest):
            continue
        if not _are_accidental(groups, samples, is_named=pattern in IN_PATHS):
            return Grouping(f"the part of each path like {max(groups)}", groups)
    return None


def _are_accidental(groups: list[str], samples: Sequence[Sample], is_named: bool) -> bool:
    """Tell whether numbers repeat only as dates, or because each folder is numbered afresh."""
    places = {(group, s.label, s.split) for group, s in zip(groups, samples, strict=True)}
    if is_named:
        first = min(filter(None, groups), key=lambda group: (len(group), group))
        starts = {split for group, _, split in places if group == first}
        return len(places) == len(samples) and len(starts) > 1
    numbered = sum(bool(group) and not DATE.fullmatch(group) for group in groups)
    return numbered < 0.9 * len(samples) or len(places) > 0.8 * len(samples)


def match_paths(samples: Sequence[Sample], rule: str) -> list[str]:
    """Return each image's group by a `data.group` that is `folder` or a regular expression.

    Raises:
        BadInput: If it is neither, or finds nothing in some path.
    """
    advice = (
        "Give a table's column, `folder`, or a regular expression for the part of each path that "
        r"names the group, like patient\d+."
    )
    try:
        pattern = re.compile(r"([^/]+)/[^/]+$" if rule == "folder" else rule, re.IGNORECASE)
    except re.error as error:
        raise BadInput(
            f"data.group = {rule} is no regular expression: {error}.",
            advice,
            code="split.invalid_group_pattern",
        ) from error
    groups = [_group_in(sample.path, pattern) for sample in samples]
    if "" in groups:
        path = samples[groups.index("")].path
        raise BadInput(
            f"data.group = {rule} finds no group in {path}.", advice, code="split.missing_group"
        )
    return groups


def _group_in(path: str, pattern: re.Pattern[str]) -> str:
    match = pattern.search(path)
    return (match[1 if pattern.groups else 0] or "").casefold() if match else ""


def _are_groups(
    values: Sequence[str], labels: Sequence[str], splits: Sequence[str], fewest: int
) -> bool:
    """Tell whether values repeat, are numerous, and are not just the classes under other names."""
    sizes = Counter(filter(None, values))
    repeats = sizes.total() - len({pair for pair in zip(values, splits, strict=True) if pair[0]})
    if len(sizes) < fewest or sizes.total() < len(values) / 2:
        return False
    by_class = Counter(label for value, label in set(zip(values, labels, strict=True)) if value)
    return repeats > MIN_REPEATED_SHARE * len(values) and statistics.median(by_class.values()) >= 2
