"""The run record: the truth about a run. Only `RecordStore` changes a stored one."""

from __future__ import annotations

import time
from typing import Annotated, Any, Literal, TypedDict, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from trainway.evaluation.rows import Scores
from trainway.runs import results
from trainway.runtime.job import Topology
from trainway.spec.migrations import Tree, migrate_keys, migrate_spec
from trainway.spec.references import WEIGHTS, parents_in, references_in
from trainway.tracking.users import current_user

FORMAT = 1
STAGES = ("dataset", "environment", "compute", "training", "evaluation", "registration")
STAGES_OF = {
    "sweep": ("dataset", "environment", "trials", "evaluation", "registration"),
    "scale": ("dataset", "environment", "trials"),
    "reproduce": (*STAGES[:-1], "comparison"),
    "evaluate": ("dataset", "environment", "compute", "evaluation"),
    "predict": ("inputs", "environment", "compute", "prediction"),
}
DATASET_STAGES = (*STAGES[:4], "output")  # of a run that makes a dataset, and no model
GATE_MISSED = 3
QUEUED, NO_ANSWER = "Queued: ", "The scheduler does not answer: "  # as an activity begins
OTHER_TOOL = "mlflow"  # the flow of a run in MLflow that Trainway did not make

Status = Literal["pending", "running", "succeeded", "failed", "cancelled", "interrupted", "skipped"]
ACTIVE = ("pending", "running")
DONE = ("succeeded", "skipped")
UNFINISHED = (*ACTIVE, "interrupted")  # the job of an interrupted run may well be going on
# The fields that `--json` leaves out.
PRIVATE = {"format", "spec", "request", "profile", "library", "owner", "queued", "queued_as"}
PRIVATE |= {"own_model", "fingerprint", "jobs", "inputs", "environment", "node_hours", "cleaned"}
PRIVATE |= {"doubts", "is_refused"}


class Stage(BaseModel):
    """The state of one stage of a run, and its time over all its starts."""

    state: Status = "pending"
    started: float | None = None
    seconds: float | None = None  # While it runs, those before `started`.

    @property
    def elapsed(self) -> float | None:
        if self.state == "running" and self.started:
            return (self.seconds or 0) + time.time() - self.started
        return self.seconds


class Activity(BaseModel):
    """What a run is doing now, and how far that has come."""

    label: str
    done: int
    total: int | None

    @property
    def is_waiting(self) -> bool:
        """Whether its job is in a queue, or its scheduler is silent."""
        return self.label.startswith((QUEUED, NO_ANSWER))


class JobEntry(BaseModel):
    """One of a run's jobs. It is written before the job is submitted, and `id` follows."""

    folder: str
    id: str | None = None
    first_attempt: int = 1  # those before it are earlier submissions'
    closed: bool = False  # its end has been reported, so the next driver submits anew
    members: list[str] = []  # of an array, the runs that its elements belong to


class Trial(BaseModel):
    """A run of its own, as the sweep or the scaling study that it belongs to sees it."""

    number: int
    run_id: str
    params: Annotated[Tree, AfterValidator(migrate_keys)]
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
    slot: int | None = None  # only in records up to 0.2, whose sweeps dealt out the GPUs
    cause: str | None = None

    @property
    def is_over(self) -> bool:
        return self.state not in ("waiting", "running", "stopped")


class RunSummary(TypedDict, total=False):
    """A run as `--json` prints it. Each nested object has the keys of that field of `Record`.

    Only a run that a worker has not created yet lacks keys: it has `run_id`, `status` and `prefect`.
    """

    run_id: str
    name: str
    user: str
    created: float
    flow: str
    parent: str | None
    title: str | None
    tags: dict[str, str]
    note: str
    status: Status
    exit_status: int | None
    skipped: str | None
    started_from: str | None
    parents: list[str]
    output_dataset: dict[str, object] | None
    warnings: list[str]
    step: int
    planned_steps: int | None
    metrics: Scores | None
    job_page: str | None
    git: dict[str, object] | None
    script_settings: dict[str, object]
    seconds: dict[str, float]
    stages: dict[str, dict[str, object]]
    environment: dict[str, str] | None  # only its `digest`
    uses: dict[str, object] | None
    error: dict[str, object] | None
    activity: dict[str, object] | None
    dataset: dict[str, object] | None
    compute: dict[str, object] | None
    batch: dict[str, object] | None
    step_time: dict[str, object] | None
    sweep: dict[str, object] | None
    scale: dict[str, object] | None
    champion: dict[str, object] | None
    gate: dict[str, object] | None
    model: dict[str, object] | None
    predictions: dict[str, object] | None
    reproduction: dict[str, object] | None
    cost: dict[str, object] | None
    mlflow: dict[str, object] | None
    prefect: dict[str, object] | None
    attempts: list[dict[str, object]]
    trials: list[dict[str, object]]
    slices: list[dict[str, object]]
    earlier_models: list[dict[str, object]]


class Record(BaseModel):
    """All that is known of a run: what was asked for, where it stands, and its stages' results."""

    model_config = ConfigDict(populate_by_name=True)

    # What was asked for.
    format: int = FORMAT
    run_id: str
    # Who started it. Up to release 0.2 that was not stored, and was whoever has the home.
    user: str = Field(default_factory=current_user)
    created: float
    flow: str = "train"
    request: dict[str, Any] = {}  # the flow's parameters, where a spec does not say it all
    uses: results.UsedModel | None = None
    parent: str | None = None  # the run that this is a trial of
    spec: Annotated[Tree, AfterValidator(migrate_spec)]  # the settings that apply
    profile: Tree
    library: str  # the digest of the snapshot of Trainway that its jobs run
    git: results.GitState | None = None

    # What people have written on it.
    title: str | None = None  # shown in place of the spec's name
    tags: dict[str, str | None] = {}  # over the spec's; None removes one of those
    note: str = ""

    # Where it stands.
    is_refused: bool = False  # its spec was not accepted, so it holds only the cause
    status: Status = "pending"
    exit_status: int | None = None
    error: results.Failure | None = None
    owner: tuple[int, float] | None = None  # id and start time of a process about to drive it
    queued: bool = False  # for Prefect's worker, whose start does not take a cancellation back
    queued_as: str | None = None  # that flow run
    fingerprint: dict[str, str] = Field(default={}, alias="basis")  # what `retrain` compares
    skipped: str | None = None  # why it did not train
    started_from: str | None = None  # the registered model with its first weights
    own_model: Tree | None = None  # the spec's, before it was pointed at those
    stages: dict[str, Stage] = {name: Stage() for name in STAGES}
    activity: Activity | None = None
    jobs: dict[str, JobEntry] = {}
    warnings: list[str] = []
    doubts: list[str] = []  # from before its evaluation, the warnings that hold its model back

    # The results of its stages.
    dataset: results.Dataset | None = None
    environment: results.Environment | None = None
    compute: Topology | None = None
    batch: results.Batch | None = None
    inputs: dict[str, str] = {}  # folders of the home that the job reads
    attempts: list[results.Attempt] = []
    step: int = 0
    planned_steps: int | None = None
    step_time: results.StepTime | None = None
    script_settings: dict[str, Any] = {}  # what a script has really run with, by dotted key
    trials: list[Trial] = []
    sweep: results.Sweep | None = None
    scale: results.Scaling | None = None
    metrics: Scores | None = None
    champion: results.Comparison | None = None
    gate: results.GateResult | None = None
    slices: list[results.SliceScore] = []
    model: results.RegisteredModel | None = None
    earlier_models: list[results.RegisteredModel] = []  # registered before the run was extended
    output_dataset: results.OutputDataset | None = None
    predictions: results.Predictions | None = None
    reproduction: results.Reproduction | None = None

    # What it used, and where else it shows.
    cleaned: bool = False  # its checkpoints have been freed
    node_hours: dict[str, float] = {}  # by job and attempt
    cost: results.Cost | None = None
    job_page: str | None = None  # the newest job's, at the target
    mlflow: results.MlflowRun | None = None
    prefect: results.PrefectRun | None = None
    seconds: dict[str, float] = {"total": 0.0, "training": 0.0, "checkpoints": 0.0}

    @property
    def name(self) -> str:
        return self.spec["name"]

    @property
    def is_from_trainway(self) -> bool:
        """False for a run that another tool has logged to MLflow, which has `params` for a spec."""
        return self.flow != OTHER_TOOL

    @property
    def all_tags(self) -> dict[str, str]:
        """The spec's tags, with those that were set or removed since."""
        merged = self.spec["tags"] | self.tags
        return {name: value for name, value in merged.items() if value is not None}

    @property
    def all_doubts(self) -> list[str]:
        """Every reason not to believe its scores."""
        return [*self.doubts, *(self.gate.doubts if self.gate else [])]

    @property
    def has_missed_gate(self) -> bool:
        """Whether the run has missed a bound, or its model is held for a doubt."""
        return bool((self.gate and not self.gate.passed) or (self.model and self.model.doubts))

    @model_validator(mode="after")
    def _take_parent_from_spec(self) -> Record:
        self.started_from = self.started_from or references_in(self.spec).get(WEIGHTS)
        return self

    @property
    def parents(self) -> list[str]:
        """The registered models that it started from or used, as `NAME/VERSION`."""
        return parents_in(self.spec, self.started_from, self.uses.model if self.uses else None)

    @property
    def training(self) -> results.Training:
        return results.Training(
            step=self.step,
            planned_steps=self.planned_steps,
            attempts=self.attempts,
            step_time=self.step_time,
            seconds=self.seconds["training"],
            checkpoint_seconds=self.seconds["checkpoints"],
        )

    @property
    def model_reference(self) -> str | None:
        """`NAME/VERSION` of the model that it registered or used."""
        if self.model:
            return str(self.model)
        return self.uses.model if self.uses else None

    @property
    def seconds_left(self) -> float | None:
        """The time that training still needs, at its pace so far."""
        is_training = self.activity and self.activity.label == "Training"
        if not (is_training and self.planned_steps and self.step):
            return None
        return self.seconds["training"] / self.step * (self.planned_steps - self.step)

    def seconds_of(self, stage: str) -> float | None:
        """Return a stage's time, which for training includes what its job did without a driver."""
        elapsed = self.stages[stage].elapsed
        return None if elapsed is None else max(elapsed, self.seconds.get(stage, 0))

    def take(self, result: results.Result) -> None:
        """Put a result into its fields."""
        match result:
            case results.Compute():
                self.compute, self.batch, self.inputs = result.topology, result.batch, result.inputs
            case results.Evaluation():
                self.metrics, self.slices = result.metrics, result.slices
                self.champion, self.gate = result.champion, result.gate
            case results.Training():
                self.step, self.planned_steps = result.step, result.planned_steps
                self.attempts, self.step_time = result.attempts, result.step_time
                self.seconds |= {
                    "training": result.seconds,
                    "checkpoints": result.checkpoint_seconds,
                }
            case results.OutputDataset():
                self.output_dataset = result
            case results.Dataset():
                self.dataset = result
            case results.Environment():
                self.environment = result
            case results.RegisteredModel():
                self.model = result
            case results.Predictions():
                self.predictions = result
            case results.Reproduction():
                self.reproduction = result
            case results.Sweep():
                self.sweep = result
            case results.Scaling():
                self.scale = result
            case results.GitState():
                self.git = result
            case results.MlflowRun():
                self.mlflow = result
            case results.PrefectRun():
                self.prefect = result
            case _:
                raise TypeError(f"A record has no field for a {type(result).__name__}.")

    def to_json(self) -> str:
        """Return the record as it is stored."""
        return self.model_dump_json(indent=1, by_alias=True)

    def summary(self) -> RunSummary:
        """Return the run as `--json` prints it."""
        shown = self.model_dump(mode="json", exclude=PRIVATE)
        for trial in shown["trials"]:
            del trial["slot"]
        environment = {"digest": self.environment.digest} if self.environment else None
        shown |= {"environment": environment, "tags": self.all_tags}
        shown["parents"] = self.parents
        return cast(RunSummary, {"run_id": self.run_id, "name": self.name, **shown})
