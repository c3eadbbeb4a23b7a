"""A version's scores on other data, which `trainway evaluate` stores with it for its card."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

from trainway.core.formatting import when
from trainway.tracking.mlflow_store import explain_errors
from trainway.tracking.tag_names import EVALUATION_TAG

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from trainway.models.registry import Registry

COLUMNS = ["Data", "Scored on", "Scores", "Doubts", "When"]


class StoredEvaluation(TypedDict):
    """A version's scores on one dataset version."""

    source: str  # as it was given, without its folder
    dataset: str  # NAME:VERSION, in the home that scored it
    run_id: str
    time: float
    scored_on: str  # like "360 test samples"
    metrics: dict[str, float]
    doubts: list[str]


def store_evaluation(
    registry: Registry, reference: str, dataset_digest: str, evaluation: StoredEvaluation
) -> None:
    """Tag a version with its scores on a dataset, in place of any earlier ones on the same content."""
    name, _, number = reference.partition("/")
    tag = EVALUATION_TAG + dataset_digest[:12]
    with explain_errors(registry.uri):
        registry.client.set_model_version_tag(name, number, tag, json.dumps(evaluation))


def evaluations_of(version: ModelVersion) -> list[StoredEvaluation]:
    """List a version's scores on other data, oldest first."""
    found = [json.loads(v) for key, v in version.tags.items() if key.startswith(EVALUATION_TAG)]
    return sorted(found, key=lambda one: one["time"])


def evaluation_rows(evaluations: Sequence[StoredEvaluation]) -> list[list[str]]:
    """Write each evaluation as a row under `COLUMNS`."""
    return [
        [
            one["source"],
            one["scored_on"],
            ", ".join(f"{name} {value:.4f}" for name, value in one["metrics"].items()),
            " ".join(one["doubts"]),
            when(one["time"]),
        ]
        for one in evaluations
    ]
