"""Kinds of value that several settings share."""

from __future__ import annotations

import re
from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from trainway.core.errors import suggest
from trainway.core.privacy import redact
from trainway.spec.recipes import BUILT_IN_RECIPES

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
DATASET_VERSION = re.compile(rf"({NAME}):(\d{{1,9}}|latest)")
URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
ON_TARGET = "target://"
AZURE_ASSET = re.compile(r"azureml:([A-Za-z0-9][\w.-]*)(?::([\w.-]+)|@latest)")
IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
FILL_IN = "FILL_IN"  # in a spec that Trainway writes, a value that only the user can give
BUILT_IN = "builtin://"  # before a recipe's name, it passes over any plugin of that name
# No plugin could ever have these names. Each later recipe's may have been taken before it came.
RESERVED_RECIPES = ("image", "language", "tabular", "script")
ON, OFF = ("true", "on", "yes"), ("false", "off", "no")

_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_UNITS = re.compile(r"(?:(\d+)d)?\s*(?:(\d+)h)?\s*(?:(\d+)m(?:in)?)?\s*(?:(\d+)s)?", re.I)
_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?) *([MGT])i?B?", re.I)


class Section(BaseModel):
    """The base of each section of a spec: frozen, and without unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        protected_namespaces=(),
        use_attribute_docstrings=True,
    )


def is_under(key: str, sections: Iterable[str]) -> bool:
    """Tell whether a dotted key is one of these, or lies below one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def overlap(key: str, other: str) -> bool:
    """Tell whether two dotted keys are equal, or one lies below the other."""
    return is_under(key, [other]) or is_under(other, [key])


def check_name(text: str) -> str:
    if not re.fullmatch(NAME, text):
        raise ValueError(
            "a name is up to 100 Latin letters, digits, dots, hyphens and underscores, and starts with "
            "a letter or digit."
            + (f" Did you mean {to_name(text)}?" if re.search("[A-Za-z0-9]", text) else "")
        )
    return text


def to_name(text: str) -> str:
    """Turn any text into a valid name."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")[:100] or "model"


def seconds_in(duration: str) -> int:
    """Parse `HH:MM:SS`, `D-HH:MM:SS` or the likes of `1h30m` as seconds."""
    match = _CLOCK.fullmatch(duration) or _UNITS.fullmatch(duration)
    days, hours, minutes, seconds = (int(n or 0) for n in match.groups()) if match else (0, 0, 0, 0)
    total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if not total:
        # Slurm and PBS read 30 and 1:30 differently, so neither is guessed at.
        raise ValueError("write a time above zero as HH:MM:SS, D-HH:MM:SS, or like 90m or 1h30m")
    return total


def _to_clock(value: object) -> str:
    total = seconds_in(str(value).strip())
    return f"{total // 3600:02}:{total // 60 % 60:02}:{total % 60:02}"


def megabytes_in(size: str) -> int:
    """Parse the likes of `64G` or `500MB` as mebibytes."""
    match = _SIZE.fullmatch(size)
    if not (match and (total := int(float(match[1]) * 1024 ** "MGT".index(match[2].upper())))):
        raise ValueError("give a size with its unit, like 64G or 500M")
    return total


def _check_size(value: object) -> str:
    megabytes_in(text := str(value).strip())
    return text


def check_word(text: str) -> str:
    """Check that a name is safe in any scheduler's directive, and return it."""
    if not re.fullmatch(r"[\w.,:@+=&|*\[\]()/-]+", text, re.ASCII) or text.startswith("-"):
        raise ValueError("a scheduler's names have no spaces, quotes, line breaks, $, % or #")
    return text


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("a variable's name is letters, digits and underscores")
    return name


def check_storable(text: str) -> str:
    """Return the text, or raise ValueError if it holds a NUL or a password."""
    if "\0" in text:
        raise ValueError("text cannot hold a NUL character")
    if redact(text) != text:
        raise ValueError(
            "a spec is stored and logged, so it holds no passwords or signatures. Keep the secret "
            "in an environment variable, or on Kubernetes in one of the profile's `secrets`; "
            "the URL in data.source can refer to it as ${NAME}"
        )
    return text


def _check_label(text: str) -> str:
    if not re.fullmatch(r"\w[\w. -]{0,199}", text) or text.startswith(("mlflow.", "trainway.")):
        raise ValueError(
            "use up to 200 letters, digits, spaces and . _ -, "
            "and start with neither `mlflow.` nor `trainway.`"
        )
    return text


def _count_or_auto(value: object) -> int | str:
    if str(value).lower() == "auto":
        return "auto"
    if str(value).isdecimal() and int(str(value)) > 0:
        return int(str(value))
    raise ValueError("give a whole number above zero, or auto")


def _switch(value: object) -> bool | str:
    word = str(value).lower()
    if word not in ("auto", *ON, *OFF):
        raise ValueError("give true, false or auto")
    return word if word == "auto" else word in ON


def _check_import_path(text: str) -> str:
    if not IMPORT_PATH.fullmatch(text):
        raise ValueError("write it as module:name, like losses:focal for `focal` in losses.py")
    return text


def _recipe_plugins() -> dict[str, str]:
    return {plugin.name: plugin.value for plugin in entry_points(group="trainway.recipes")}


def resolve_recipe(written: object) -> object:
    """Turn the `recipe` that a user wrote into a `Spec`'s, where a built-in name is never a plugin's.

    A plugin wins over a built-in recipe of its name, unless that is written as `builtin://NAME`.
    Any other value is left for validation.
    """
    name = str(written).removeprefix(BUILT_IN)
    if name not in BUILT_IN_RECIPES:
        return written
    if name != written or name in RESERVED_RECIPES:
        return name
    return _recipe_plugins().get(name, name)


def recipe_to_write(recipe: str) -> str:
    """Spell a `Spec`'s recipe for a spec file, so that no installed plugin takes its place."""
    return recipe if resolve_recipe(recipe) == recipe else f"{BUILT_IN}{recipe}"


def _recipe(value: object) -> str:
    """Validate a recipe's name.

    A plugin's gives way to its class, so that a job needs only the module.
    """
    name = str(value).removeprefix(BUILT_IN)
    if name in BUILT_IN_RECIPES:
        return name
    if name != value and isinstance(value, str):
        raise ValueError(f"no such recipe is built in. {suggest(name, BUILT_IN_RECIPES)}")
    if IMPORT_PATH.fullmatch(name):
        return name
    if name not in (plugins := _recipe_plugins()):
        advice = suggest(name, [*BUILT_IN_RECIPES, *plugins])
        raise ValueError(f"not a valid choice. {advice} Name your own as module:Class")
    return plugins[name]


ImportPath = Annotated[str, AfterValidator(_check_import_path)]
RecipeName = Annotated[str, PlainValidator(_recipe, str)]
Count = Annotated[int, Field(ge=1, le=10**9)]
CountOrAuto = Annotated[
    int | Literal["auto"], PlainValidator(_count_or_auto, Count | Literal["auto"])
]
Switch = Annotated[bool | Literal["auto"], PlainValidator(_switch, bool | Literal["auto"])]
Name = Annotated[str, AfterValidator(check_name)]
Text = Annotated[str, AfterValidator(check_storable)]
Duration = Annotated[str, BeforeValidator(_to_clock)]
Size = Annotated[str, BeforeValidator(_check_size)]
Word = Annotated[str, AfterValidator(check_word)]
Variables = dict[Annotated[str, AfterValidator(_check_variable)], Text]
TagName = Annotated[str, AfterValidator(_check_label)]
