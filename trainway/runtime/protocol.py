"""The versions of the protocol between a driver and its jobs.

A run's jobs use the snapshot of Trainway that the run began with, so after an upgrade a new driver
starts an old snapshot's programs. It asks that snapshot's `Protocol` for their names, and for what
they can read. A release that renames a program, or adds to `Job` or to a request, adds a version.
"""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput

VERSION = 3  # read from a snapshot's copy of this file as text


@dataclass(frozen=True)
class Protocol:
    """One version's entry points, as modules for `python -m`, and the fields that it lacks."""

    version: int
    fast_start: str
    runner: str = "trainway.runtime.runner"
    rank: str = "trainway.runtime.rank"
    node_rank: str = "trainway.runtime.node_rank"
    azure_agent: str = "trainway.targets.azure.agent"
    site: str = "trainway/runtime/site"  # a folder, which is put on a script's path
    train: str = "training.train"
    evaluate: str = "training.evaluate"
    predict: str = "training.predict"
    tensors: str = "training.tensors"
    try_plugins: str = "training.try_plugins"
    try_recipe: str = "training.own.recipe"
    own_metrics: str = "training.own_metrics"
    audit: str = "training.audit"
    observe: str = "training.observing"
    export: str = "training.export.main"
    serve: str = "training.serve"
    prepare_image: str = "training.image.prepare"
    prepare_language: str = "training.language.prepare"
    train_tabular: str = "training.tabular.train"
    try_estimator: str = "training.tabular.estimators"
    captures_metrics: bool = True  # and its `site` suits any script, not only one that uses MLflow
    fills_references: bool = True  # to environment variables
    unknown_job_fields: tuple[str, ...] = ()
    unknown_settings: tuple[str, ...] = ()
    former_arguments: dict[str, str] = field(default_factory=dict)  # of requests, by present name

    def command(self, python: str, module: str) -> list[str]:
        """The command line that runs one of the snapshot's programs."""
        return [python, "-m", self.fast_start, module]

    def request(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A request to one of the snapshot's programs, under the names that it knows."""
        return {self.former_arguments.get(name, name): value for name, value in arguments.items()}


CURRENT = Protocol(VERSION, fast_start="trainway.runtime.fast_start")
_SINCE_3 = (
    "data.id",
    *(f"gate.{key}" for key in ("require", "slices", "datasets", "dropped_classes", "accept")),
)
PROTOCOLS = {
    1: replace(
        CURRENT,
        version=1,
        fast_start="trainway.runtime.brisk",
        unknown_job_fields=("protocol",),
        unknown_settings=(
            *_SINCE_3,
            *(f"data.{key}" for key in ("encoding", "multi_label", "time", "prompt", "completion")),
            *(f"train.{key}" for key in ("ema", "threshold", "loss", "transform", "metrics")),
            *(f"train.{key}" for key in ("callbacks", "activation_checkpointing", "cuda_graphs")),
            *(f"train.{key}" for key in ("data_on_device", "deterministic", "group_by_length")),
            "train.early_stopping.better",
            "model.lora",
            "retrain.on_drift",
            "compute.min_nodes",
            *(f"script.{key}" for key in ("metrics", "checkpoints", "resume", "starts_ranks")),
        ),
        captures_metrics=False,
        fills_references=False,
        former_arguments={"progressive_sizes": "earlier_sizes"},
    ),
    2: replace(CURRENT, version=2, unknown_settings=_SINCE_3, fills_references=False),
    VERSION: CURRENT,
}


def protocol_of(snapshot: Path) -> Protocol:
    """The protocol that a snapshot of Trainway speaks. Version 1 did not state its number.

    Raises:
        BadInput: If a newer release made the snapshot.
    """
    file = snapshot / "trainway" / "runtime" / "protocol.py"
    stated = re.findall(r"^VERSION = (\d+)", file.read_text(), re.M) if file.exists() else []
    version = int(stated[0]) if stated else 1
    if version not in PROTOCOLS:
        raise BadInput(
            f"The run's code speaks protocol {version}, and this Trainway knows up to {VERSION}.",
            "Upgrade Trainway.",
        )
    return PROTOCOLS[version]
