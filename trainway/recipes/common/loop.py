"""The driver and the objective of the recipes that train in `training/engine/loop.py`."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainway.core.errors import suggest
from trainway.core.home import Home
from trainway.data.store.versions import Version
from trainway.evaluation.metric_names import lower_is_better
from trainway.evaluation.problems import Problem
from trainway.models import packages
from trainway.models.descriptions import Lineage
from trainway.recipes.base import Champion, HeldOut, RecipeDriver, Scored
from trainway.recipes.common import builtin, data_access, plugins
from trainway.recipes.common.objectives import Objective, metric_asked_for
from trainway.recipes.registry import recipe_of
from trainway.runs.run import Run
from trainway.runtime.job import Job
from trainway.spec.issues import ValidationIssue
from trainway.spec.load import get
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.targets.base import Target
from trainway.targets.topology import MIN_AUTO_SHARE

USUAL_SCALING_STEPS = 200
LOOP_SETTINGS = tuple(
    f"train.{key}"
    for key in (
        *("epochs", "max_steps", "batch_size", "batch_size_per_process", "accumulation", "seed"),
        *("optimizer", "lr", "lr_scaling", "momentum", "weight_decay", "clip_norm", "ema"),
        *("schedule", "warmup", "decay_epochs", "decay_factor"),
        *("strategy", "shard_size", "tensor_size", "reshard_after_forward"),
        *("precision", "compile", "cuda_graphs", "deterministic", "loader_workers", "profile"),
        *("checkpoint_steps", "checkpoint_interval", "checkpoints_kept"),
        *("validate", "early_stopping", "callbacks"),
    )
)


class LoopObjective(Objective):
    """The best validation score of any epoch, whose weights early stopping keeps."""

    @classmethod
    def metric_of(cls, run: Run) -> str:
        return _stopping_metric(run.spec)

    @classmethod
    def validate(cls, spec: Spec, section: str) -> Iterator[ValidationIssue]:
        key, asked = f"{section}.metric", metric_asked_for(spec)
        if asked and (known := _validated_metrics(spec)) and asked not in known:
            yield ValidationIssue(
                key, asked, f"this is not scored in training. {suggest(asked, known)}"
            )
        elif asked and asked != _stopping_metric(spec):
            yield ValidationIssue(
                key, asked, "the weights are kept by train.early_stopping.metric."
            )

    @classmethod
    def trial_overrides(cls, spec: Spec) -> list[str]:
        if spec.train.early_stopping:
            return []
        return [f"train.early_stopping={{metric: {_stopping_metric(spec)}, patience: null}}"]

    @classmethod
    def scaling_settings(cls, spec: Spec) -> Tree:
        assert spec.scale
        steps = spec.scale.steps or (USUAL_SCALING_STEPS if spec.scale.goal is None else None)
        length = {"train.max_steps": min(steps, spec.train.max_steps or steps)} if steps else {}
        return {**length, "train.early_stopping.target": spec.scale.goal}

    def so_far(self, logged: list[float]) -> float:
        return self.best(logged)


def _validated_metrics(spec: Spec) -> Sequence[str] | None:
    recipe = recipe_of(spec)
    assert isinstance(recipe, LoopDriver)
    return recipe.validated_metrics(spec)


def _stopping_metric(spec: Spec) -> str:
    if spec.train.early_stopping:
        return spec.train.early_stopping.metric
    gated, known = spec.gate.metric, _validated_metrics(spec)
    has_accuracy = not known or "accuracy" in known
    usual = "accuracy" if has_accuracy and not lower_is_better(gated) else "loss"
    if known and usual not in known:  # A detector has no loss on held-out images.
        usual = known[0]
    return metric_asked_for(spec) or (gated if not known or gated in known else usual)


class LoopDriver(RecipeDriver):
    """The base of the recipes that train in Trainway's loop.

    Its steps suit a recipe whose held-out samples each give one row of its `problem`.
    """

    problem: Problem = Problem()
    has_training_loop = True
    # An optimizer imports `torch._dynamo`.
    libraries: tuple[str, ...] = ("torch._dynamo", "torch.distributed.checkpoint", "pydantic.main")
    samples_per_device = MIN_AUTO_SHARE
    objective = LoopObjective
    main_settings: tuple[str, ...] = ("model.name", "train.epochs", "train.batch_size", "train.lr")

    @abstractmethod
    def signature(self, run: Run) -> tuple[packages.Columns, packages.Columns]:
        """Return the input and output columns of the MLflow model."""

    def validated_metrics(self, spec: Spec) -> Sequence[str] | None:
        """List the metrics that the loop scores after each epoch. None if only the user's code knows."""
        return ["loss"]

    def defaults(self, tree: Tree, folder: Path) -> Tree:
        metric = str(get(tree, "gate.metric") or self.problem.metrics[0])
        return {"gate.metric": metric, "gate.better": self.problem.directions.get(metric, "auto")}

    def validate(self, spec: Spec, home: Home) -> Iterator[ValidationIssue]:
        yield from builtin.issues(spec, self.problem.metrics, self.problem.shares)
        yield from plugins.issues(spec)
        yield from self.stopping_issues(spec)

    def stopping_issues(self, spec: Spec) -> Iterator[ValidationIssue]:
        """Report an early-stopping metric that the loop does not score."""
        rule, known = spec.train.early_stopping, self.validated_metrics(spec)
        if rule and known and rule.metric not in known:
            problem = f"this is not scored in training. {suggest(rule.metric, known)}"
            yield ValidationIssue("train.early_stopping.metric", rule.metric, problem)

    def requirements(self, spec: Spec, home: Home, target: Target) -> Sequence[str]:
        return "torch", *builtin.NEEDS, *plugins.requirements(spec, home)

    def prepare(self, run: Run, dataset: Version | None) -> dict[str, Path]:
        assert dataset
        splits = builtin.training_splits(run.spec, dataset)
        return self.code_input(run) | {"train": data_access.pack(run, self.data_kind, splits)}

    def evaluate(
        self, run: Run, held_out: HeldOut | None, champion: Champion | None, report: Path
    ) -> Scored:
        assert held_out
        data = data_access.pack_held_out(run, held_out, self.data_kind)
        ids = data_access.ids_in(run, held_out)
        others = {"champion": champion.package} if champion else {}
        rows = builtin.score(run, held_out, data, ids, others, report)
        self.problem.draw(rows["challenger"], report)
        about = {"split": held_out.split, "samples": len(ids)}
        scores = {
            role: about | self.problem.scores(some) | {"per_sample": self.problem.annotated(some)}
            for role, some in rows.items()
        }
        return Scored(scores["challenger"], scores.get("champion"), self.problem)

    def problem_of(self, run: Run) -> Problem:
        return self.problem

    def code_input(self, run: Run) -> dict[str, Path]:
        """Take a snapshot of the user's modules, if the spec has any."""
        if (files := self.code_files(run.spec, run.home)) is None:
            return {}
        return {"code": self.copy_code(run, files)}

    def training_job(self, run: Run) -> Job:
        return builtin.training_job(run, "training.programs.train")

    def export(self, run: Run, into: Path, lineage: Lineage) -> str:
        package = builtin.fetch_package(run, into)
        packages.save_for_mlflow(package, into, *self.signature(run), lineage)
        return packages.weights_sha256(*package.glob("*.safetensors"))
