"""The interface of a recipe on the driver's side, which never imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.core.tables import from_csv
from trainway.data.kind import DataKind
from trainway.data.labels import tags
from trainway.data.report.previews import Index
from trainway.data.store.versions import Version
from trainway.environments import snapshots
from trainway.evaluation.problems import Problem, problem_of
from trainway.evaluation.rows import Row, Scores
from trainway.evaluation.sample_results import SampleResults
from trainway.models.config import ModelConfig, read_config
from trainway.models.descriptions import Lineage
from trainway.models.packages import package_in
from trainway.recipes.common.inputs import InputReader
from trainway.recipes.common.objectives import Objective
from trainway.recipes.common.suggestion import Draft, FoundData
from trainway.runs.run import Run
from trainway.runtime.job import Job
from trainway.spec.fields import is_under
from trainway.spec.issues import ValidationIssue
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.targets.base import Target
from trainway.targets.topology import USUAL_THREADS_PER_RANK

SHARED_SETTINGS = (
    *("name", "recipe", "experiment", "model_name", "tags", "env", "webhook"),
    *("data.source", "data.name", "data.copy", "data.dask", "data.workers"),
    *("compute", "environment", "gate", "retrain", "sweep", "scale"),
)


@dataclass(frozen=True)
class Champion:
    """The registered version that a new model is compared with."""

    folder: Path  # the MLflow model
    metrics: dict[str, float]  # as they were when it was registered
    dataset_digest: str | None

    @property
    def package(self) -> Path:
        return package_in(self.folder)

    @property
    def classes(self) -> list[str] | None:
        """The champion's classes, or None for a script's model, which says nothing of them."""
        ours = (self.package / "inference.py").exists() and (self.package / "model.json").exists()
        return read_config(self.package).get("classes") if ours else None


@dataclass(frozen=True)
class HeldOut:
    """The samples to score: some splits of a dataset, without those that leaked into training."""

    dataset: Version
    splits: tuple[str, ...]
    without: tuple[str, ...] = ()  # ids
    is_reported: bool = True  # or else it serves only a comparison

    @property
    def split(self) -> str:
        return self.splits[0] if len(self.splits) == 1 else "test"

    @property
    def count(self) -> int:
        return sum(self.dataset.splits.get(split, 0) for split in self.splits) - len(self.without)


@dataclass(frozen=True)
class Scored:
    """The scores of a run's model and of the champion. Each has its `per_sample` rows, if any."""

    challenger: Scores  # of the run's model
    champion: Scores | None = None
    problem: Problem = field(default_factory=Problem)  # what the rows are results of
    champion_error: str | None = None  # why a champion that was given has no scores
    metric: str | None = None  # what `gate.metric: auto` stands for
    doubts: list[str] = field(default_factory=list)
    best_case: float | None = None  # as in `GateResult`


class RecipeDriver(ABC):
    """All that the pipeline needs to know of one kind of task.

    The abstract methods are the steps of a run, in order. The rest have defaults.
    """

    data_kind: DataKind  # how its source is read and packed
    settings: tuple[str, ...]  # the keys and sections that apply, besides `SHARED_SETTINGS`
    objective: type[Objective]  # what ranks its trials
    input_reader: type[InputReader] | None = None  # unless that depends on the model

    settings_advice = ""  # for whoever sets one that does not apply
    code_setting = "model.code"  # which names the folder of the user's code
    main_settings: tuple[str, ...] = ("model.name",)  # which a form shows
    length_setting = "train.epochs"  # which extends a finished run
    example_setting = "train.lr"  # for messages that show how to sweep

    # Whether it trains in `training/engine/loop.py`, and so has steps, batches and early stopping.
    has_training_loop = False
    samples_per_device: int | None = None  # the least share of a batch for which `auto` takes a GPU
    # Whether its job is the user's own: it may log to MLflow itself, and need not report steps.
    runs_users_program = False
    needs_shared_storage = False
    needs_every_checkpoint = False  # or else only the newest, to resume
    keeps_drift_reference = False  # which its scoring module observes on the held-out split
    is_auditable = False  # its scoring module can cross-validate a classifier
    # Others' modules that its jobs import. On this machine's CPUs that is done once, before they start.
    libraries: tuple[str, ...] = ()
    min_batch_per_rank = 2
    dask_trial_module: str | None = None  # whose `run` carries out a trial as a task of Dask

    def defaults(self, tree: Tree, folder: Path) -> Tree:
        """Return the recipe's defaults by dotted key, given the user's settings and the spec's folder."""
        return {}

    @abstractmethod
    def validate(self, spec: Spec, home: Home) -> Iterable[ValidationIssue]:
        """Find the values that the recipe cannot carry out, among the settings that apply."""

    @abstractmethod
    def requirements(self, spec: Spec, home: Home, target: Target) -> Sequence[str]:
        """List the packages that a built environment gets."""

    @abstractmethod
    def prepare(self, run: Run, dataset: Version | None) -> dict[str, Path]:
        """Prepare the folders that training reads, and refuse what would fail in the job."""

    @abstractmethod
    def training_job(self, run: Run) -> Job:
        """Build the job that trains, which reads the prepared folders in the record's `inputs`."""

    @abstractmethod
    def evaluate(
        self, run: Run, held_out: HeldOut | None, champion: Champion | None, report: Path
    ) -> Scored:
        """Score the run's model and the champion on the same samples.

        `held_out` is None only for a run without data. Files for people go into `report`.
        """

    @abstractmethod
    def export(self, run: Run, into: Path, lineage: Lineage) -> str | None:
        """Write the model as an MLflow model, and return its weights' digest. None means no model."""

    def uses(self, key: str) -> bool:
        """Tell whether a setting applies to any run of this recipe."""
        return is_under(key, (*SHARED_SETTINGS, *self.settings))

    def idle_settings(self, spec: Spec) -> Sequence[str]:
        """List those of the recipe's `settings` that do not apply to this spec."""
        return ()

    def suggest_for_code(self, path: Path, answers: Mapping[str, str]) -> Draft | None:
        """Draft a spec for `trainway init`, if the path is a program that it can run."""
        return None

    def suggest_for_data(self, found: FoundData) -> Draft | None:
        """Draft a spec for `trainway init`, if it suits the data. The first recipe's draft is taken."""
        return None

    def problem_of(self, run: Run) -> Problem:
        """Return the problem that an evaluated run's rows belong to, even if its dataset has gone."""
        return Problem()

    def read_results(self, run: Run) -> SampleResults | None:
        """Read an evaluated run's result for each held-out sample back from its report."""
        file = run.folder / "report" / "predictions.csv"
        return (
            SampleResults.of_table(from_csv(file), self.problem_of(run)) if file.exists() else None
        )

    def draw_result(self, row: Row, index: Index) -> bytes | None:
        """Draw a JPEG of one sample's truth and prediction, if its preview cannot show those."""
        return None

    def validate_on(self, spec: Spec, target: Target) -> Iterable[ValidationIssue]:
        """Find the settings that the recipe cannot carry out on this target."""
        return ()

    def unknown_imports(self, spec: Spec, home: Home, target: Target) -> Sequence[str]:
        """List the modules that the user's code needs, and whose packages `requirements` cannot name."""
        return ()

    def has_small_steps(self, spec: Spec) -> bool:
        """Tell whether a step is so little work that the processor decides between ranks and threads."""
        return False

    def threads_per_rank(self, spec: Spec) -> int:
        """Return how many CPU threads one rank can keep busy.

        More cores than that go to more ranks.
        """
        return USUAL_THREADS_PER_RANK

    def data_kind_for(self, run: Run) -> DataKind:
        """Return the kind that this run's source is registered as."""
        return self.data_kind

    def predictor_in(self, mlflow_model: Path) -> Path:
        """Return the package that predicts, with its `model.json`.

        Raises:
            BadInput: If this model has none.
        """
        return package_in(mlflow_model)

    def reader_for(self, config: ModelConfig) -> type[InputReader]:
        """Return the class that reads the inputs of the packaged model with this `model.json`."""
        assert self.input_reader
        return self.input_reader

    def is_exportable(self, config: ModelConfig) -> bool:
        """Tell whether exporters take the packaged model with this `model.json`."""
        return False

    def problem_of_export(self, config: ModelConfig, dataset: Version) -> Problem:
        """Return the problem on which an export is held against its model. By default, classification."""
        sizes = {name: by.get("train", 0) for name, by in dataset.counts.items()}
        positive = next(iter(config.get("thresholds") or ()), None)
        return problem_of(sizes, config.get("task") == tags.TASK, positive)

    def warnings(self, spec: Spec) -> Iterable[str]:
        """List the warnings about a valid spec."""
        return ()

    def code_files(self, spec: Spec, home: Home) -> snapshots.UserFiles | None:
        """List the user's files that a run takes a copy of, if it has any."""
        if not spec.model.code:
            return None
        return snapshots.user_files(Path(spec.model.code), home, suffix=".py")

    def copy_code(self, run: Run, files: snapshots.UserFiles) -> Path:
        """Take a snapshot of the user's files, and tell the run of those that were left out."""
        for warning in files.warnings():
            run.log.warning(warning)
        return snapshots.take_snapshot(run.home, files)

    def warm_start(self, package: Path) -> Tree | None:
        """Return the `model` settings that start from a packaged model's weights, if the recipe can."""
        return None

    def defaults_from_parent(self, parent: ModelConfig) -> Tree:
        """Return, by dotted key, the defaults for starting from the model with this `model.json`."""
        return {"model.name": parent["name"]}

    def fits_parent(self, spec: Spec, parent: ModelConfig) -> bool:
        """Tell whether the spec's architecture may be that of the model with this `model.json`."""
        return spec.model.name == parent["name"]

    def output_dataset(self, spec: Spec) -> str | None:
        """Name the dataset that a run of this spec makes in place of a model, if it makes one."""
        return None

    def fetch_output(self, run: Run, into: Path) -> None:
        """Copy the files of the run's `output_dataset` from the target into a new folder."""
        raise NotImplementedError

    def loader_settings(self, function: str, code: Path) -> Tree:
        """Return, by dotted key, the settings that name a user's function for loading the model.

        Raises:
            BadInput: If the recipe's models take none.
        """
        raise BadInput(
            "This model predicts as it is, so it takes no loading function.",
            "Only a script's model does.",
            code="model.takes_no_loader",
        )

    def write_loader(
        self, spec: Spec, home: Home, dataset_digest: str, model: Path, into: Path
    ) -> None:
        """Write what predicts with a model's files through the function in the `loader_settings`."""
        raise NotImplementedError

    def settings_to_reuse(self, package: Path, kept: Tree) -> Tree:
        """Return the spec for scoring or predicting with a packaged model, from what every recipe keeps."""
        return kept

    def inputs_to_reuse(
        self, spec: Spec, home: Home, mlflow_model: Path, code_digest: str
    ) -> dict[str, Path]:
        """Return the folders of the home that scoring a registered model reads.

        `model` is its package.
        """
        return {}

    def shares_inputs(self, spec: Spec, trial: Spec) -> bool:
        """Tell whether a trial on the same data reads the folders that were prepared for its parent."""
        return False

    def sweep_problem(self, spec: Spec, key: str) -> str | None:
        """Return why sweeping this setting would have no effect, or None if it would have one."""
        return None

    def is_small(self, dataset: Version) -> bool:
        """Tell whether a trial is so short that starting a job for it would dominate."""
        return False
