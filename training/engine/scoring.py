"""The interface through which programs score and predict with any recipe's packaged model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from trainway.models.config import read_config
from trainway.models.predictions import Answer, Item, PredictOptions
from trainway.spec.recipes import package_of

if TYPE_CHECKING:
    import torch

    from trainway.evaluation.drift_reference import Observation
    from trainway.evaluation.rows import Row
    from trainway.spec.model import Spec

Model = Any  # whatever `load` of the package's own `inference.py` returns


@dataclass(frozen=True)
class OnnxSource:
    """A network as the ONNX exporter traces it.

    Attributes:
        network: It returns logits, or a tensor for each of `output_names`.
        inputs: A batch of two samples, by argument.
        dynamic_axes: The names of the inputs' axes whose size may vary.
        preprocessing: Its entry in the export's `model.json`.
        inference: The module that is copied into the export, to predict with it.
        libraries: What that module needs besides NumPy and ONNX Runtime.
        output_names: Those of the graph's outputs.
        config: Further entries of the export's `model.json`.
        needs_torchscript: Whether its shapes follow its data, which only the older exporter traces.
    """

    network: torch.nn.Module
    inputs: dict[str, torch.Tensor]
    dynamic_axes: dict[int, str]
    preprocessing: dict[str, object]
    inference: ModuleType
    libraries: list[str]
    output_names: tuple[str, ...] = ("logits",)
    config: dict[str, object] = field(default_factory=dict)
    needs_torchscript: bool = False


def _probabilities(model: Model, inputs: Sequence[Any]) -> np.ndarray:
    return np.exp(model.log_probabilities(inputs))


@dataclass(frozen=True)
class Scoring:
    """A recipe's functions on its packaged models. Each takes the model first, and two are required.

    Attributes:
        score: From packed data, a rank and the rank count to that rank's rows, each with its `id`.
        predict: From items and options to an answer, or an `error`, for each item in order.
        predict_columns: As `predict`, from an Arrow table of features, if the reader `reads_columns`.
        explain: From packed data to what the report keeps as `explanation.json`.
        observe: From items to what drift compares of each.
        sampled_items: From packed data to at most so many of its samples as items.
        reference_samples: How many of those make a model's reference for drift. 0 keeps none.
        tune_for_serving: Prepares a model for many small batches.
        cross_validate: For `audit`: from the spec, the model's package and packed data to the
            samples' ids, their out-of-fold probabilities and a sentence on the method.
        model_inputs: For `export`: from items to what the next two take.
        raw_outputs: For `export`: from those to numbers in which an export should match the model.
        graph_inputs: For `export`: from those to the arrays that an export's graph takes, by name.
        quantized_operators: For `export`: the ONNX operators that may have 8 bits. Default: all.
        onnx_source: For `export`: writes any further files into a folder, and gives the network.
    """

    score: Callable[[Model, Path, int, int], Iterable[Row]]
    predict: Callable[[Model, list[Item], PredictOptions], Iterable[Answer]]
    predict_columns: Callable[[Model, Any, PredictOptions], Iterable[Answer]] | None = None
    explain: Callable[[Model, Path], object] | None = None
    observe: Callable[[Model, list[Item]], Iterable[Observation]] | None = None
    sampled_items: Callable[[Model, Path, int], Iterator[Item]] | None = None
    reference_samples: int = 0
    tune_for_serving: Callable[[Model], None] | None = None
    cross_validate: (
        Callable[[Model, Spec, Path, Path], tuple[list[str], np.ndarray, str]] | None
    ) = None
    model_inputs: Callable[[Model, list[Item]], list[Any]] | None = None
    raw_outputs: Callable[[Model, Sequence[Any]], np.ndarray] = _probabilities
    graph_inputs: Callable[[Model, Sequence[Any]], dict[str, np.ndarray]] = lambda model, inputs: (
        model.graph_inputs(inputs)
    )
    quantized_operators: tuple[str, ...] | None = None
    onnx_source: Callable[[Model, Path], OnnxSource] | None = None


def scoring_for(recipe: str) -> Scoring:
    """Return `SCORING` of a recipe's module `scoring`. Only that recipe's libraries are imported."""
    return import_module(f"training.{package_of(recipe)}.scoring").SCORING


def scoring_of(package: str | Path) -> Scoring:
    """Return the functions for a packaged model, by the recipe that its `model.json` names."""
    return scoring_for(read_config(Path(package))["recipe"])
