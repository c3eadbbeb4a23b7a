"""The versions of the protocol between a driver and its jobs.

A run's jobs use the snapshot of Trainway that the run began with, so after an upgrade a new driver
starts an old snapshot's programs. A released version is written out in full, and never changes.
A release that renames a program, or adds to `Job` or to a request, adds a version.

This file must keep its path and its line `VERSION = N`, by which a snapshot states its version.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from trainway.core.errors import BadInput

VERSION = 3


@dataclass(frozen=True)
class Protocol:
    """The entry points of one version's snapshots, and what they can read."""

    version: int
    fast_start: str
    runner: str
    rank: str
    node_rank: str
    azure_agent: str
    kubernetes_agent: str
    site: str  # a folder, which is put on a script's path
    modules: Mapping[str, str]  # this version's module for each program, by today's name
    arguments: Mapping[str, str]  # this version's name for a request's argument, by today's
    unknown_job_fields: tuple[str, ...]
    captures_metrics: bool  # and its `site` suits any script, not only one that uses MLflow
    fills_references: bool  # to environment variables
    fences: bool  # A superseded attempt stops by itself.
    forks: bool  # Its programs can start as forks of a preloader.

    def command(self, python: str, module: str) -> list[str]:
        """Build the command line that runs a program, given its module's name of today."""
        return [python, "-m", self.fast_start, self.modules.get(module, module)]

    def request(self, arguments: Mapping[str, object]) -> dict[str, object]:
        """Rename a request's arguments to those that this version's programs take."""
        return {self.arguments.get(name, name): value for name, value in arguments.items()}


VERSION_1 = Protocol(
    version=1,
    fast_start="trainway.runtime.brisk",
    runner="trainway.runtime.runner",
    rank="trainway.runtime.rank",
    node_rank="trainway.runtime.node_rank",
    azure_agent="trainway.targets.azure.agent",
    kubernetes_agent="",  # It had no such target.
    site="trainway/runtime/site",
    modules={
        "training.programs.train": "training.train",
        "training.programs.evaluate": "training.evaluate",
        "training.programs.predict": "training.predict",
        "training.programs.tensors": "training.tensors",
        "training.image.prepare": "training.image.prepare",
        "training.language.prepare": "training.language.prepare",
        "training.tabular.train": "training.tabular.train",
        "training.tabular.estimators": "training.tabular.estimators",
    },
    arguments={"progressive_sizes": "earlier_sizes"},
    unknown_job_fields=("protocol",),
    captures_metrics=False,
    fills_references=False,
    fences=False,
    forks=False,
)
VERSION_2 = Protocol(
    version=2,
    fast_start="trainway.runtime.fast_start",
    runner="trainway.runtime.runner",
    rank="trainway.runtime.rank",
    node_rank="trainway.runtime.node_rank",
    azure_agent="trainway.targets.azure.agent",
    kubernetes_agent="trainway.targets.kubernetes.pod_main",
    site="trainway/runtime/site",
    modules={
        "training.programs.train": "training.train",
        "training.programs.evaluate": "training.evaluate",
        "training.programs.predict": "training.predict",
        "training.programs.tensors": "training.tensors",
        "training.programs.try_plugins": "training.try_plugins",
        "training.programs.custom_metrics": "training.own_metrics",
        "training.custom.task": "training.own.recipe",
        "training.image.prepare": "training.image.prepare",
        "training.language.prepare": "training.language.prepare",
        "training.tabular.train": "training.tabular.train",
        "training.tabular.estimators": "training.tabular.estimators",
    },
    arguments={},
    unknown_job_fields=(),
    captures_metrics=True,
    fills_references=False,
    fences=False,
    forks=False,
)
VERSION_3 = Protocol(
    version=3,
    fast_start="trainway.runtime.fast_start",
    runner="trainway.runtime.runner",
    rank="trainway.runtime.rank",
    node_rank="trainway.runtime.node_rank",
    azure_agent="trainway.targets.azure.agent",
    kubernetes_agent="trainway.targets.kubernetes.pod_main",
    site="trainway/runtime/site",
    modules={
        "training.programs.train": "training.programs.train",
        "training.programs.evaluate": "training.programs.evaluate",
        "training.programs.predict": "training.programs.predict",
        "training.programs.tensors": "training.programs.tensors",
        "training.programs.try_plugins": "training.programs.try_plugins",
        "training.programs.custom_metrics": "training.programs.custom_metrics",
        "training.programs.time_layouts": "training.programs.time_layouts",
        "training.custom.task": "training.custom.task",
        "training.annotated.prepare": "training.annotated.prepare",
        "training.image.prepare": "training.image.prepare",
        "training.language.prepare": "training.language.prepare",
        "training.tabular.train": "training.tabular.train",
        "training.tabular.estimators": "training.tabular.estimators",
    },
    arguments={},
    unknown_job_fields=(),
    captures_metrics=True,
    fills_references=True,
    fences=True,
    forks=True,
)
PROTOCOLS = {protocol.version: protocol for protocol in (VERSION_1, VERSION_2, VERSION_3)}
CURRENT = PROTOCOLS[VERSION]


def protocol_of(snapshot: Path) -> Protocol:
    """Find the protocol that a snapshot of Trainway speaks. Version 1 did not state its number.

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
            code="job.newer_protocol",
        )
    return PROTOCOLS[version]
