"""From Python values to the text that commands and flows take."""

import json
import os
import reprlib
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trainway.core.errors import BadInput
from trainway.models.predictions import PredictOptions
from trainway.production.predict.request import PredictRequest

PathLike = str | os.PathLike[str]
SpecLike = PathLike | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str]


def as_json(value: object) -> str:
    """Write a value as JSON, which is YAML too. Paths and NumPy's values become plain ones."""

    def plain(other: Any) -> Any:
        if isinstance(other, os.PathLike):
            return os.fspath(other)
        if isinstance(other, Mapping):
            return dict(other)
        if hasattr(other, "tolist"):
            return other.tolist()
        raise BadInput(
            f"A setting cannot be a {type(other).__name__}.",
            "Give text, numbers, lists or dicts.",
            code="client.bad_setting_type",
        )

    return json.dumps(value, default=plain, ensure_ascii=False)


def override_lines(overrides: Overrides | None) -> list[str]:
    """Turn a dict or a list of overrides into `KEY=VALUE` lines."""
    if isinstance(overrides, Mapping):
        return [f"{key}={as_json(value)}" for key, value in overrides.items()]
    lines = _listed([] if overrides is None else overrides)
    if not all(isinstance(line, str) for line in lines):
        raise BadInput(
            f"overrides cannot be {reprlib.repr(overrides)}.",
            'Give a dict like {"train.epochs": 3}, or a list of KEY=VALUE.',
            code="client.bad_overrides",
        )
    return lines


def input_names(inputs: object) -> list[str]:
    """Turn one or several inputs of a prediction into a list of texts."""
    listed = _listed(inputs)
    if not listed:
        raise BadInput(
            "There is nothing to predict on.", "Give at least one input.", code="predict.no_inputs"
        )
    return [path_text(one, "An input", "a file, folder, URL or text") for one in listed]


def command_words(command: str | Sequence[PathLike]) -> list[str]:
    """Return a command's words. One string is split as a shell would split it."""
    if not isinstance(command, str):
        return [str(word) for word in command]
    try:
        return shlex.split(command)
    except ValueError as error:
        raise BadInput(
            f"Cannot split the command {command!r}: {error}.", code="client.bad_command"
        ) from error


def path_text(value: object, what: str, expected: str) -> str:
    """Return a path as text, or refuse another type with an error that names `what` and `expected`."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    raise BadInput(
        f"{what} cannot be of the type {type(value).__name__}.",
        f"Give {expected}.",
        code="client.bad_argument_type",
    )


def optional_path(path: PathLike | None) -> str | None:
    return None if path is None else path_text(path, "A name or a path", "a str or a Path")


def _listed(value: object) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return list(value)
    return [value]


def predict_request(
    model: object,
    inputs: object,
    options: PredictOptions,
    output: PathLike | None,
    overrides: Overrides | None,
    output_format: str | None = None,
) -> PredictRequest:
    """Turn the arguments of a prediction into its request."""
    return PredictRequest(
        str(model),
        input_names(inputs),
        options,
        optional_path(output),
        override_lines(overrides),
        output_format,
    )
