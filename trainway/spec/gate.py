"""The settings that decide whether a version becomes the champion."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from trainway.spec.fields import OFF, Section, Text

DoubtName = Literal[
    "baseline",
    "changed_data",
    "copied_files",
    "few_samples",
    "non_finite_loss",
    "self_reported_score",
    "shared_model",
    "threshold",
    "time_order",
    "unscored",
]
MAX_DATASETS = 20


def as_list(names: Iterable[str]) -> str:
    """Write names as the value of a setting, with quotes around those that need them."""
    written = (
        name if re.fullmatch(r"[^\W\d]\w*", name) else json.dumps(name, ensure_ascii=False)
        for name in names
    )
    return f"[{', '.join(written)}]"


def _listed(value: object) -> object:
    """Read one name as a list of it, and `none` or `false` as an empty list."""
    if isinstance(value, str):
        return [] if value.lower() in ("none", *OFF) else [str(value)]
    return [] if value is False else value


def _slices(value: object) -> object:
    return "auto" if str(value).lower() == "auto" else _listed(value)


class Bound(Section):
    """The range within which a metric passes."""

    min: float | None = None
    """The lowest score that passes."""
    max: float | None = None
    """The highest score that passes."""

    @model_validator(mode="after")
    def _has_a_side(self) -> Bound:
        if self.min is None and self.max is None:
            raise ValueError("give min or max")
        return self


Requirement = Annotated[
    Annotated[float, Tag("[number]")] | Annotated[Bound, Tag("[bound]")],
    Discriminator(lambda value: "[bound]" if isinstance(value, dict | Bound) else "[number]"),
]
Slices = Annotated[
    Annotated[Literal["auto"], Tag("[auto]")] | Annotated[list[Text], Tag("[list]")],
    Discriminator(lambda value: "[auto]" if value == "auto" else "[list]"),
    BeforeValidator(_slices),
]


class Gate(Section):
    """The rules by which a version becomes the champion."""

    metric: Text = "accuracy"
    """The metric that decides whether a version becomes the champion. For `tabular` and `script` the default is
    `auto`: accuracy or r2, and of a script's values the held-out one."""
    min: float | None = None
    """The worst score that passes. Where lower is better, as with `loss`, it is a ceiling.
    Without it, any score that beats the baseline passes."""
    better: Literal["auto", "higher", "lower"] = "auto"
    """Which scores are better. `auto` knows names like `val_loss` and `top1_acc`, and refuses others."""
    confidence: Annotated[float, Field(ge=0.5, le=0.999)] | None = 0.95
    """How sure a test must be that a new version beats the champion and the baseline. With `null`,
    the scores alone decide."""
    class_margin: Annotated[float, Field(ge=0, le=1)] | None = 0.1
    """The most by which a class's recall may fall below the champion's, among the classes that both are scored on."""
    approval: bool = False
    """Make a version that would be promoted wait for a person's approval instead."""
    require: dict[Text, Requirement] = Field(default_factory=dict)
    """Further bounds by metric, each like `min`; or as `{min: 0.2}` or `{max: 5}` for any name."""
    slices: Slices = "auto"
    """The columns within whose values a new version must not be worse than the champion. `auto` is
    the categorical ones."""
    datasets: Annotated[list[Text], BeforeValidator(_listed), Field(max_length=MAX_DATASETS)] = (
        Field(default_factory=list)
    )
    """Further test sets on which a new version must be no worse than the champion: registered
    datasets, files or folders."""
    dropped_classes: Annotated[list[Text], BeforeValidator(_listed)] = Field(default_factory=list)
    """The classes that the champion knows, and that a new version need not."""
    accept: Annotated[list[DoubtName], BeforeValidator(_listed)] = Field(default_factory=list)
    """The doubts that hold no version back. The verdict of a held version names the one to add."""

    def doubt(self, name: DoubtName, cause: str) -> list[str]:
        """Return the doubt with the line that accepts it for good, or nothing if the spec has that line."""
        if name in self.accept:
            return []
        return [
            f"{cause} To accept this for good, set gate.accept=[{', '.join([*self.accept, name])}]."
        ]

    @property
    def has_bounds(self) -> bool:
        return self.min is not None or bool(self.require)
