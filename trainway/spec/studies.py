"""The settings of the flows that run trials."""

from __future__ import annotations

import math
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    model_validator,
)

from trainway.spec.fields import OFF, ON, Count, CountOrAuto, Duration, Section, Text

MAX_TRIALS = 1000  # Slurm's usual limit for an array
MAX_SIZES = 20


def _number(value: object) -> object:
    if not isinstance(value, int | float) or isinstance(value, bool) or not math.isfinite(value):
        raise ValueError("give a number")
    return value


Number = Annotated[int | float, BeforeValidator(_number)]


class Range(Section):
    """The range of numbers that a sweep draws a setting from."""

    min: Number
    max: Number
    log: bool = False
    step: Number | None = None

    @model_validator(mode="after")
    def _holds_values(self) -> Range:
        if self.min >= self.max:
            raise ValueError("min must be below max")
        if self.log and (self.min <= 0 or self.step):
            raise ValueError("a range with log needs a min above zero, and no step")
        if self.step is not None and not 0 < self.step <= self.max - self.min:
            raise ValueError("step must be above zero, and fit between min and max")
        return self


def _form(value: object) -> str | None:
    if isinstance(value, dict | Range):
        return "[range]"
    return "[list]" if isinstance(value, list) else None


Values = Annotated[
    Annotated[Range, Tag("[range]")]
    | Annotated[list[JsonValue], Field(min_length=1, max_length=MAX_TRIALS), Tag("[list]")],
    Discriminator(
        _form,
        custom_error_type="values",
        custom_error_message="give a list like [32, 64], or a range like {min: 1e-4, max: 0.1, log: true}",
    ),
]


Pruning = Literal["median", "halving", "off"]


def _pruning(value: object) -> object:
    words = dict.fromkeys((*OFF, "none"), "off") | dict.fromkeys(ON, "median")
    return words.get(str(value).lower(), value)


class Sweep(Section):
    """The search of a hyperparameter sweep."""

    space: dict[Text, Values] = Field(default_factory=dict)
    """For each dotted key, a list of values, or a range with `min`, `max`, and `log` or `step`."""
    search: Literal["tpe", "random", "grid"] = "tpe"
    """How values are chosen. `tpe` learns from the trials so far."""
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    """How many trials to run. Default: 20, or the whole grid."""
    time_limit: Duration | None = None
    """After this long, the trials stop and the best finished one wins."""
    parallel: CountOrAuto = "auto"
    """How many trials run at once. `auto` is as many as this machine has room for, and elsewhere 4."""
    metric: Text | None = None
    """The metric that ranks the trials. Default: early stopping's metric, or the gate's."""
    better: Literal["auto", "higher", "lower"] = "auto"
    """Which scores of the trials' metric are better."""
    prune: Annotated[Pruning, BeforeValidator(_pruning, Pruning | bool)] = "median"
    """How weak trials are ended early."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The seed from which the trials' values are drawn."""
    dask: Text = "auto"
    """For `tabular`, where trials run: `off` for a job each, `local`, `tcp://HOST:PORT` or a
    cluster's profile. `auto` is `local` for small tables on this machine."""


def _listed(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return value or []


Sizes = Annotated[
    list[Count],
    BeforeValidator(_listed, list[Count] | str),
    Field(max_length=MAX_SIZES),
    AfterValidator(lambda sizes: sorted(set(sizes))),
]


class Scale(Section):
    """The sizes and the length of a scaling study's trials."""

    ranks: Sizes = Field(default_factory=list)
    """The numbers of ranks to try, on one node."""
    nodes: Sizes = Field(default_factory=list)
    """The numbers of nodes to try, instead of `ranks`."""
    steps: Annotated[int, Field(ge=10, le=10**9)] | None = None
    """The length of each trial. Default: 200 steps; with a `goal`, as long as that takes."""
    goal: float | None = None
    """The score that each size is timed to. Default: the best that all of them reach."""
    metric: Text | None = None
    """The metric that `goal` is a score of. Default: early stopping's, or the gate's."""
