"""What the stages return, and the other typed parts of a run's record."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from trainway.evaluation.rows import Scores
from trainway.runtime.job import Topology
from trainway.spec.migrations import Tree, migrate_keys


class Result(BaseModel):
    """The base of the stages' results. One is stored with exactly the keys that it was given."""

    model_config = ConfigDict(frozen=True, extra="allow", protected_namespaces=())

    @model_serializer(mode="wrap")
    def _given_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, object]:
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}


class Dataset(Result):
    """The dataset version that a run uses. As text, it is `NAME:VERSION`."""

    name: str
    version: int
    digest: str

    def __str__(self) -> str:
        return f"{self.name}:{self.version}"


class OutputDataset(Dataset):
    """The dataset version that a run has made."""


class Environment(Result):
    """Where a run's jobs find Python and their packages."""

    digest: str
    python: str
    image: str | None = None


class GitState(Result):
    """The repository that a run's code or spec was in when the run was started."""

    commit: str | None  # None before the first
    branch: str | None  # None for a detached head
    remote: str | None
    dirty: bool

    def __str__(self) -> str:
        branch = f" on {self.branch}" if self.branch else ""
        changes = ", with uncommitted changes" if self.dirty else ""
        return f"{(self.commit or 'No commit')[:12]}{branch}{changes}"


class Batch(Result):
    """The batch size and the peak learning rate of all ranks together."""

    batch_size: int
    lr: float
    batch_size_per_process: None = None  # unsets the spec's, which these replace


class Compute(Result):
    """The ranks that a run's jobs get, and the folders of the home that they read."""

    topology: Topology
    batch: Batch
    inputs: dict[str, str]


class Attempt(Result):
    """One start of the ranks."""

    job_id: str
    state: str
    resumed_from_step: int
    cause: str | None  # why it ended early


class StepTime(Result):
    """A training step's seconds, and the shares of them that go to each part."""

    data: float
    communication: float
    compute: float
    seconds: float
    samples_per_second: float
    steps_per_epoch: int | float
    advice: str | None

    @property
    def shares(self) -> dict[str, float]:
        return {"data": self.data, "compute": self.compute, "communication": self.communication}

    def __str__(self) -> str:
        shares = ", ".join(f"{share:.0%} {part}" for part, share in self.shares.items())
        return f"{self.seconds * 1000:,.1f} ms: {shares}. {self.advice or ''}".strip()


class Training(Result):
    """How far training has come."""

    step: int
    planned_steps: int | None
    attempts: list[Attempt]
    step_time: StepTime | None
    seconds: float
    checkpoint_seconds: float


class PairedTest(Result):
    """The gain over the champion on the same samples, with its confidence bounds."""

    gain: float
    confidence: float
    samples: int
    test: str
    low: float
    high: float
    p: float
    shown: bool


class SliceScore(Result):
    """A model's score on the samples that have one value in one column, beside the champion's."""

    column: str
    value: str
    samples: int
    metric: str
    score: float
    champion: float | None = None
    is_worse: bool = False


class DatasetScore(Result):
    """A model's score on one of `gate.datasets`, beside the champion's."""

    dataset: str
    samples: int | None
    score: float | None
    champion: float | None = None
    is_worse: bool = False  # beyond chance


class Comparison(Result):
    """The champion that was scored beside a run's model, on samples that neither has trained on."""

    version: int
    score: float | None
    own_score: float | None = None  # the run's on those samples, if the champion has seen others
    left_out: int = 0  # the held-out samples that only the champion has trained on
    is_unscored: bool = False  # It never had a score, and has none now.
    samples_unknown: bool = False  # A script without data has not said what it scored.
    may_have_seen: bool = False  # What it trained on is not known.
    known_classes: PairedTest | None = None  # the loss on the classes that both know
    doubts: list[str] = []  # which hold back a version that would otherwise be promoted
    test: PairedTest | None = None
    falls: dict[str, float] = {}  # of recall, for the classes where it fell most
    classes_added: list[str] = []
    classes_removed: list[str] = []


class Baseline(Result):
    """The score of a model that ignores its input."""

    predicts: str
    metric: str  # the gate's, unless that means nothing for such a model
    score: float
    beaten: bool
    own_score: float | None = None  # the model's, in that metric

    def __str__(self) -> str:
        return f"{self.metric} {self.score:.4f}, by predicting {self.predicts}"


class GateResult(Result):
    """Whether a model's scores reach `gate.min` and `gate.require`, and can be believed."""

    metric: str
    min: float | None
    score: float | None
    passed: bool
    better: Literal["higher", "lower"]
    baseline: Baseline | None = None
    missed: list[str] = []  # in words, the bounds that it does not reach
    doubts: list[str] = []  # each with the line that settles it
    # The best score that a script reported, if `score` may not be that of its weights.
    best_case: float | None = None
    datasets: list[DatasetScore] = []


class Evaluation(Result):
    """A model's scores on the held-out samples, and what follows from them."""

    metrics: Scores
    champion: Comparison | None
    gate: GateResult
    slices: list[SliceScore] = []


class RegisteredModel(Result):
    """The model version that a run registered. As text, it is `NAME/VERSION`."""

    name: str
    version: int
    promoted: bool
    weights_sha256: str
    on_target: str | None = None  # its name in the target's own registry
    reason: str
    awaits_approval: bool = False
    doubts: list[str] = []  # for which it is held

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


class Predictions(Result):
    """How many inputs there are and, once they are predicted, where the rows went."""

    rows: int
    unreadable: int = 0
    unknown: int = 0  # rows that were answered despite a category that the model never saw
    truncated: int = 0
    output: str | None = None


class Reproduction(Result):
    """How a run compares with the one that it repeats. `same_weights` is None until that is known."""

    of: str
    same_weights: bool | None = None
    differences: list[str] = []

    def __str__(self) -> str:
        if self.same_weights is None:
            return f"It repeats the run {self.of}."
        verdict = "are the same as" if self.same_weights else "differ from"
        return f"The weights {verdict} those of the run {self.of}."


class BestTrial(Result):
    """The trial that won a sweep."""

    number: int
    run_id: str
    params: Annotated[Tree, AfterValidator(migrate_keys)]
    score: float


class Sweep(Result):
    """What ranks a sweep's trials and, once they are over, which one won."""

    metric: str
    better: Literal["higher", "lower"]
    best: BestTrial | None
    spec: str | None = None  # the path of the best trial's spec
    importance: Annotated[dict[str, float], AfterValidator(migrate_keys)] = {}


class SizeResult(Result):
    """What was measured, or is projected, for one number of ranks or nodes."""

    size: int
    run_id: str | None = None
    nodes: int = 1
    ranks: int = 1
    threads: int = 1
    batch_size: int | None = None
    samples_per_second: float | None = None
    data: float | None = None
    compute: float | None = None
    communication: float | None = None
    seconds: float | None
    seconds_to_goal: float | None = None
    efficiency: float | None = None
    node_hours: float | None = None
    rank_hours: float | None = None
    cost: float | None = None


class Goal(Result):
    """The score at which a scaling study times each size."""

    metric: str
    score: float


class ProjectionCheck(Result):
    """How well the smaller sizes alone predict the largest one's time."""

    size: int
    fitted_to: list[int]
    predicted_seconds: float
    measured_seconds: float
    error: float


class Scaling(Result):
    """A scaling study's report."""

    unit: str
    timed: str
    goal: Goal | None = None
    sizes: list[SizeResult]
    fastest: int
    cheapest: int
    projections: list[SizeResult]
    check: ProjectionCheck | None
    plot: str | None = None


class Failure(Result):
    """Why a run failed. A failed job also names its rank and host, and has the end of its log."""

    rank: int | None = None
    host: str | None = None
    code: str | None = None  # Records of releases up to 0.2 have none.
    cause: str
    advice: str = ""
    log: list[str] = []


class Cost(Result):
    """What a run has cost at its profile's price, and what it is expected to cost in all."""

    so_far: float
    projected: float | None


class UsedModel(Result):
    """The registered model of a run that trains none."""

    model: str
    dataset_digest: str
    base: str = "."  # the folder that relative inputs start from


class MlflowRun(Result):
    """Where a run is tracked in MLflow."""

    tracking_uri: str
    run_id: str
    experiment_id: str
    url: str


class PrefectRun(Result):
    """The Prefect flow run that last drove a run."""

    flow_run_id: str


def headline(scores: Scores) -> dict[str, float]:
    """Return the scores that are single numbers."""
    return {name: value for name, value in scores.items() if isinstance(value, float)}


def scored_on(scores: Scores) -> str:
    """Return words to follow a score, like " on 360 val samples". A script may not say."""
    unit = "tokens" if isinstance(scores.get("tokens"), int) else "samples"
    if not scores.get(unit):
        return ""
    text = " on " + " ".join(filter(None, [f"{scores[unit]:,}", scores.get("split"), unit]))
    if isinstance(count := scores.get("left_out"), int):
        text += f", leaving out {count:,} that training gave away"
    return text
