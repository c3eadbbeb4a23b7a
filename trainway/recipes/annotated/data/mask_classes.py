"""Deciding, for all of a dataset's masks together, which class each of their values means."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from trainway.core.errors import BadInput
from trainway.data.questions import ask
from trainway.recipes.annotated.data.formats.class_tables import ClassTable
from trainway.recipes.annotated.data.mask_values import (
    COLOUR,
    MaskSummary,
    colour_value,
    value_text,
)
from trainway.recipes.annotated.drawing import BACKGROUND
from trainway.recipes.annotated.packed import UNLABELLED
from trainway.spec.model import Data

FOREGROUND = "foreground"
WHITE = 255
VOC_BORDER = colour_value(224, 224, 192)  # the colour of the index 255 in VOC's palette
VOID_NAMES = {"void", "ignore", "ignored", "unlabeled", "unlabelled"}
MIN_GREY_STEP = 16  # between levels that are meant to be seen, unlike indices
DARK, LIGHT = 32, 223
MAX_CLASSES = UNLABELLED

Names = dict[int, str | None]  # by value in the order of the classes; None is unlabelled


@dataclass(frozen=True)
class MaskClasses:
    """The classes of a dataset's masks.

    Attributes:
        by_value: The class of each value. Any other value is unlabelled.
        use_palette: A mask with a palette is read as its colours, and not as its indices.
    """

    classes: list[str]
    by_value: dict[int, str]
    use_palette: bool


def choose_classes(
    masks: Sequence[MaskSummary], table: ClassTable | None, data: Data, warnings: list[str]
) -> MaskClasses:
    """Name the values in some masks, by the source's table of classes if it has one.

    Raises:
        BadInput: If the masks are JPEGs of several classes, or have too many classes.
        Question: If their edges are blurred, or it is not clear what some values mean.
    """
    use_palette = _means_colours(masks, table)
    masks = [mask.in_colours() for mask in masks] if use_palette else masks
    counts: Counter[int] = Counter()
    for mask in masks:
        counts.update(mask.counts)
    solid = {value for mask in masks for value in mask.solid}
    if any(mask.is_lossy for mask in masks) or _is_blurred(counts, solid):
        names = _threshold(counts, table, data)
    elif table and (named := _by_table(counts.keys(), table, data, warnings)):
        names = _with_unknown(
            _without_void(named, counts, data), counts, "the table of classes lacks", data
        )
    else:
        names = _by_values(masks, counts, solid, data, warnings)
    classes = list(dict.fromkeys(name for name in names.values() if name))
    require_few_classes(classes)
    return MaskClasses(classes, {value: name for value, name in names.items() if name}, use_palette)


def require_few_classes(classes: Collection[str]) -> None:
    """Refuse more classes than a mask of one byte for each pixel can hold."""
    if len(classes) > MAX_CLASSES:
        raise BadInput(
            f"The masks have {len(classes):,} classes, which is over the limit of {MAX_CLASSES}.",
            "If they were resized or compressed, make them again as PNG files without smoothing.",
            code="mask.too_many_classes",
        )


def _means_colours(masks: Sequence[MaskSummary], table: ClassTable | None) -> bool:
    """Tell whether the palettes' colours are the classes, as when each file has its own order."""
    entries = {entry for mask in masks for entry in mask.palette.items()}
    if table and any(colour in table.by_colour for _, colour in entries if colour):
        return True
    has_colours = any(max(mask.counts) >= COLOUR for mask in masks)
    return has_colours or len(entries) > len({index for index, _ in entries})


def _is_blurred(counts: Counter[int], solid: set[int]) -> bool:
    """Tell whether masks are black and white, but for the greys of smoothed edges."""
    greys = [value for value in counts if DARK < value < LIGHT]
    if not greys or max(counts) != WHITE or counts[0] + counts[WHITE] < 0.7 * counts.total():
        return False
    return len(greys) > 100 or 2 * len(solid.intersection(greys)) < len(greys)


def _threshold(counts: Counter[int], table: ClassTable | None, data: Data) -> Names:
    light = sum(count for value, count in counts.items() if LIGHT <= value <= WHITE)
    grey = sum(count for value, count in counts.items() if value > DARK) - light
    if light <= grey or (table and len(table.by_number) > 2):
        raise BadInput(
            "The masks were compressed as JPEG or smoothed, which has blended their classes.",
            "Export them again as PNG files, and resize them only to the nearest pixel.",
            code="mask.blended_classes",
        )
    cause = "The masks are nearly black and white, but JPEG or smoothing has added greys."
    choices = {"threshold": "there are two classes, and a pixel belongs to the nearer one"}
    ask(data, "blurred_masks", cause, choices, code="mask.blurred")
    dark_name, light_name = _two_names(table)
    return {value: light_name if value > WHITE // 2 else dark_name for value in range(WHITE + 1)}


def _two_names(table: ClassTable | None) -> list[str]:
    names = list(table.by_number.values()) if table else []
    return names if len(names) == 2 else [BACKGROUND, *({*names} - {BACKGROUND} or [FOREGROUND])]


def _are_grey_levels(values: Collection[int]) -> bool:
    steps = [high - low for low, high in pairwise(sorted(values))]
    return bool(steps) and min(steps) >= MIN_GREY_STEP and max(values) <= WHITE


def _by_table(
    found: Collection[int], table: ClassTable, data: Data, warnings: list[str]
) -> Names | None:
    """Name the values by a table, or return None if it cannot be meant for these masks."""
    values, listed = set(found), list(table.by_number.values())
    has_colours = max(values) >= COLOUR
    if table.by_colour and (has_colours or values <= table.by_colour.keys()):
        return {**table.by_colour} | ({} if VOC_BORDER in table.by_colour else {VOC_BORDER: None})
    is_binary = values == {0, WHITE} and WHITE not in table.by_number
    if len(listed) == 1 and (is_binary or values <= {0, 1}):
        return dict(zip((0, max(values) or 1), _two_names(table), strict=True))
    is_unlisted = (values - {0}).isdisjoint(table.by_number)
    if len(values) == len(listed) and _are_grey_levels(values) and is_unlisted:
        return dict(zip(sorted(values), listed, strict=True))
    if has_colours or is_binary:
        kind = "colours" if has_colours else "black and white"
        warnings.append(f"The masks are in {kind}, which the table of classes does not explain.")
        return None
    names: Names = {**table.by_number}
    if not table.is_numbered and max(values - {UNLABELLED}, default=0) == len(listed):
        names = _with_one_more_value(listed, 0 in values, data)
    if str(names.get(UNLABELLED, "void")).casefold() in VOID_NAMES:
        names[UNLABELLED] = None
    return names


def _with_one_more_value(listed: list[str], has_zero: bool, data: Data) -> Names:
    """Number a list of classes for masks whose highest value is the length of that list."""
    if BACKGROUND in listed:
        return dict(enumerate(listed))
    cause = (
        f"The masks' values reach {len(listed)}, but the list of classes has {len(listed)} names."
    )
    choices = {
        "from_one": f"0 is the background, and 1 is {listed[0]}",
        "from_zero": f"0 is {listed[0]}, and {len(listed)} is unlabelled",
    }
    if not has_zero:
        return dict(enumerate(listed, 1))
    if ask(data, "class_numbers", cause, choices, code="mask.unclear_numbers") == "from_one":
        return dict(enumerate([BACKGROUND, *listed]))
    return dict(enumerate([*listed, None]))


def _without_void(names: Names, counts: Counter[int], data: Data) -> Names:
    """Ask about a class with a name like `void`, which may also be a background, or a flaw to find."""
    voids = [value for value, name in names.items() if str(name).casefold() in VOID_NAMES]
    if not any(counts[value] for value in voids):
        return names
    cause = f"The table of classes has {names[voids[0]]}, which often marks pixels without a label."
    choices = {"unlabelled": "they are to be ignored", "class": "they are to be learned and scored"}
    if ask(data, "void_class", cause, choices, code="mask.unclear_void") == "class":
        return names
    return names | dict.fromkeys(voids)


def _with_unknown(names: Names, counts: Counter[int], why: str, data: Data) -> Names:
    """Ask about the values that have no name, and name them by the answer."""
    if not (unknown := [value for value, _ in counts.most_common() if value not in names]):
        return names
    share = sum(counts[value] for value in unknown) / counts.total()
    cause = (
        f"{max(share, 0.0001):.2%} of the masks' pixels have values that {why}, such as "
        f"{', '.join(map(value_text, unknown[:5]))}."
    )
    choices = {"unlabelled": "they are to be ignored", "classes": "each is a class of its own"}
    if ask(data, "unknown_values", cause, choices, code="mask.unknown_values") == "unlabelled":
        return names
    added = {value: value_text(value) if value else BACKGROUND for value in sorted(unknown)}
    names = names | added
    return names if max(counts) >= COLOUR else dict(sorted(names.items()))


def _by_values(
    masks: Sequence[MaskSummary],
    counts: Counter[int],
    solid: set[int],
    data: Data,
    warnings: list[str],
) -> Names:
    """Make each value a class that is named after it, or `background` and `foreground` if there are two."""
    values = sorted(counts)
    if values == [0, 1, WHITE] and not any({1, WHITE} <= mask.counts.keys() for mask in masks):
        cause = "Some masks have the value 1 and others 255, and none has both."
        choices = {"foreground": "both mark the same class", "unlabelled": "255 is to be ignored"}
        if ask(data, "white_pixels", cause, choices, code="mask.unclear_255") == "foreground":
            return {0: BACKGROUND, 1: FOREGROUND, WHITE: FOREGROUND}
    is_colour = values[-1] >= COLOUR
    void = VOC_BORDER if is_colour else UNLABELLED
    if void in values and (is_colour or not _are_grey_levels([0, *filter(None, values)])):
        values.remove(void)
    names: Names = {value: value_text(value) for value in values}
    highest = max([1, *values])
    if set(values) <= {0, highest} and not 1 < highest < MIN_GREY_STEP:
        names = {0: BACKGROUND, highest: FOREGROUND}
    elif is_colour:
        names = {value: names[value] if value else BACKGROUND for value in values if value in solid}
    elif values != list(range(len(values))):
        shown = ", ".join(map(str, values[:12])) + (", …" if len(values) > 12 else "")
        warnings.append(f"The masks' values are {shown}, so predicted masks number them from 0.")
    names.setdefault(void, None)
    return _with_unknown(
        names, counts, "occur only along thin lines, as smoothing leaves them", data
    )
