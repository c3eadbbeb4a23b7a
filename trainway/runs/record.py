"""The run record: the truth about a run."""

from __future__ import annotations

import time
from typing import Any, Literal

from pydantic import BaseModel

FORMAT = 1
STAGES = ("dataset", "environment", "compute", "training", "evaluation", "registration")
STAGES_OF = {
    "sweep": ("dataset", "environment", "trials", "evaluation", "registration"),
    "scale": ("dataset", "environment", "trials"),
}
GATE_MISSED = 3

Status = Literal["pending", "running", "succeeded", "failed", "cancelled", "interrupted", "skipped"]
ACTIVE = ("pending", "running")
DONE = ("succeeded", "skipped")


class Stage(BaseModel):
    state: Status = "pending"
    started: float | None = None
    seconds: float | None = None

    @property
    def elapsed(self) -> float | None:
        running = self.state == "running" and self.started
        return time.time() - (self.started or 0) if running else self.seconds


class Activity(BaseModel):
    label: str
    done: int
    total: int | None


class Attempt(BaseModel):
    job_id: str
    state: str
    resumed_from_step: int = 0
    cause: str | None = None  # why it ended early


class JobEntry(BaseModel):
    """Written before the job is submitted; `id` follows."""

    folder: str
    id: str | None = None
    first_attempt: int = 1  # those before it are earlier submissions'
    closed: bool = False  # its end has been reported, so the next driver submits anew
    members: list[str] = []  # of an array, the runs that its elements belong to


class Trial(BaseModel):
    """A run of its own, as the sweep or the scaling study that it belongs to sees it."""

    number: int
    run_id: str
    params: dict[str, Any]
    # One that was `stopped` by the budget goes on if that is raised.
    state: Literal[
        "waiting", "running", "stopped", "succeeded", "pruned", "failed", "cancelled"
    ] = "waiting"
    score: float | None = None
    curve: dict[int, float] = {}  # by the count of scores so far
    steps: int = 0
    planned_steps: int | None = None
    seconds: float = 0
    cost: float = 0
    slot: int | None = None  # its share of this machine
    cause: str | None = None

    @property
    def is_over(self) -> bool:
        return self.state not in ("waiting", "running", "stopped")


class Record(BaseModel):
    format: int = FORMAT
    run_id: str
    created: float
    flow: str = "train"
    request: dict[str, Any] = {}  # the flow's parameters, where a spec does not say it all
    uses: dict[str, str] | None = None  # the registered model, in a flow that trains none
    parent: str | None = None  # the run that this is a trial of
    status: Status = "pending"
    exit_status: int | None = None
    error: dict[str, Any] | None = None
    spec: dict[str, Any]
    profile: dict[str, Any]
    library: str  # the digest of the Trainway code that its jobs run
    owner: tuple[int, float] | None = None  # id and start time of a process about to drive it
    queued: bool = False  # for Prefect's worker, whose start does not take a cancellation back
    queued_as: str | None = None  # that flow run
    basis: dict[str, str] = {}  # the digests that `retrain` compares
    skipped: str | None = None  # why it did not train
    started_from: str | None = None  # the registered model with its first weights
    own_model: dict[str, Any] | None = None  # the spec's, before it was pointed at those

    stages: dict[str, Stage] = {name: Stage() for name in STAGES}
    activity: Activity | None = None
    jobs: dict[str, JobEntry] = {}
    warnings: list[str] = []

    dataset: dict[str, Any] | None = None
    environment: dict[str, Any] | None = None
    compute: dict[str, Any] | None = None
    batch: dict[str, Any] | None = None  # `batch_size` and `lr` for all ranks together
    inputs: dict[str, str] = {}  # folders of the home that the job reads
    attempts: list[Attempt] = []
    step: int = 0
    planned_steps: int | None = None
    step_time: dict[str, Any] | None = None
    trials: list[Trial] = []
    sweep: dict[str, Any] | None = None
    scale: dict[str, Any] | None = None
    metrics: dict[str, Any] | None = None
    champion: dict[str, Any] | None = None  # the version that was scored beside this run's model
    gate: dict[str, Any] | None = None
    model: dict[str, Any] | None = None
    earlier_models: list[dict[str, Any]] = []  # registered before the run was extended
    predictions: dict[str, Any] | None = None
    cleaned: bool = False  # its checkpoints have been freed

    node_hours: dict[str, float] = {}  # by job and attempt
    cost: dict[str, float | None] | None = None
    job_page: str | None = None  # the newest job's, at the target
    mlflow: dict[str, Any] | None = None
    prefect: dict[str, Any] | None = None
    seconds: dict[str, float] = {"total": 0.0, "training": 0.0, "checkpoints": 0.0}

    @property
    def model_reference(self) -> str | None:
        own = self.model and "{name}/{version}".format(**self.model)
        return own or (self.uses or {}).get("model")

    @property
    def seconds_left(self) -> float | None:
        """Of training, at its pace so far."""
        training = self.activity and self.activity.label == "Training"
        if not (training and self.planned_steps and self.step):
            return None
        return self.seconds["training"] / self.step * (self.planned_steps - self.step)

    def summary(self) -> dict[str, Any]:
        """The run as `--json` prints it."""
        private = {
            "format",
            "spec",
            "request",
            "profile",
            "library",
            "owner",
            "queued",
            "queued_as",
            "own_model",
            "basis",
            "jobs",
            "inputs",
            "environment",
            "node_hours",
            "cleaned",
        }
        shown = self.model_dump(mode="json", exclude=private)
        for trial in shown["trials"]:
            del trial["slot"]
        environment = self.environment and {"digest": self.environment["digest"]}
        return {
            "run_id": self.run_id,
            "name": self.spec["name"],
            **shown,
            "environment": environment,
        }


def headline(scores: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if isinstance(value, float)}


def scored_on(scores: dict[str, Any]) -> str:
    """Words to follow a score. A script may not say what it was scored on."""
    unit = "tokens" if isinstance(scores.get("tokens"), int) else "samples"
    words = [f"{scores[unit]:,}", scores.get("split"), unit] if scores.get(unit) else []
    return " on " + " ".join(filter(None, words)) if words else ""
