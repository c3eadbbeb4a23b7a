"""The keys of a packaged model's `model.json`. This module needs only the standard library."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypedDict

from trainway.core.files import read_json

FILE = "model.json"


class ModelConfig(TypedDict, total=False):
    """A packaged model's `model.json`. Each has a `recipe`, which decides on the other keys.

    A new kind of task declares keys of its own in a subclass, which every function that takes a
    `ModelConfig` accepts. Shared code passes them on untouched, and the task's own code gets them
    back with `cast(ItsConfig, config)`.
    """

    format: int
    recipe: str
    requirements: list[str]  # pinned
    name: str  # the architecture's
    args: dict[str, Any]  # the user's, for its constructor
    task: str  # `multi-label` or `chat`, if it is one of those
    classes: list[str]  # empty unless it classifies
    thresholds: dict[str, float]  # by class
    metrics: dict[str, str]  # the import paths of the user's, by name
    preprocessing: dict[str, Any]  # only the package's own `inference.py` knows its keys
    # The recipe `language`.
    sequence_length: int
    lacks_template: bool
    # The recipe `tabular`.
    label: str
    features: dict[str, str]  # each column's kind
    styles: dict[str, str]  # how each column's numbers or dates were written
    weights_sha256: str
    missing: list[str]  # the cells that mean no value, if `data.missing` named them
    cased: list[str]  # the columns whose categories keep their letter case
    open_columns: list[str]  # whose held-out categories were mostly unknown; a script's too
    # The recipe `script`.
    runtime: str  # `transformers`, `onnx` or `function`
    path: str  # of the model's files in the package
    load: str  # the user's function
    inputs: str  # `images`, `text` or `table`
    generates: bool
    gives_logits: bool
    class_folders: list[str]
    normalize: dict[str, list[float]]
    lacks_normalize: bool  # It is an ONNX model of images, and `script.normalize` was not set.
    schema: dict[str, str]  # each column's type, in the order of the training table
    date_forms: dict[str, list[str]]  # by column, the formats that fit all of its days
    timed: list[str]  # the columns of dates that had a time of day
    categories: dict[str, list[str]]  # by column, as they were written there


def read_config(package: Path) -> ModelConfig:
    """Read the `model.json` of a packaged model."""
    return read_json(package / FILE)
