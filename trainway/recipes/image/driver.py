"""The driver of the recipe `image`."""

# ruff: noqa: PLC0415 (matplotlib is slow to import)
import importlib.metadata
import math
import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from trainway.core.caches import read_cached, write_cached
from trainway.core.errors import suggest
from trainway.core.files import file_digest
from trainway.core.home import Home
from trainway.data.sources.archives import is_archive
from trainway.data.store.versions import Version
from trainway.evaluation.problems import MultiClass, Problem
from trainway.execution.subprocesses import call_subprocess
from trainway.models import packages
from trainway.models.config import ModelConfig
from trainway.recipes.base import Champion, HeldOut, Scored
from trainway.recipes.common import builtin, data_access, plugins, supervised
from trainway.recipes.common.loop import LOOP_SETTINGS, LoopDriver
from trainway.recipes.common.references import download_parent
from trainway.recipes.common.suggestion import Draft, FoundData
from trainway.recipes.image import suggest as suggestions
from trainway.recipes.image.data.label_exports import may_hold_labels
from trainway.recipes.image.data_kind import KIND
from trainway.recipes.image.inputs import ImageReader
from trainway.recipes.image.suggest import PHOTOGRAPH_SIDE, PRETRAINED
from trainway.runs.run import Run
from trainway.spec.fields import IMPORT_PATH
from trainway.spec.issues import ValidationIssue
from trainway.spec.load import get
from trainway.spec.migrations import Tree, in_first_spelling
from trainway.spec.model import Model, Spec
from trainway.targets.base import Target
from trainway.targets.topology import MIN_AUTO_SHARE

# Shards keep this many times the model's input, so that a crop of half the area needs no enlarging.
SHARD_SCALE = 1.43
# The layers of a small network, or of a batch with fewer pixels, are too quick for many threads.
SMALL_BATCH_PIXELS, THREADS_FOR_SMALL_STEPS = 64 * 64**2, 4
# Fewer photographs than this seldom teach a network to see.
MIN_PHOTOGRAPHS = 5000


class ImageDriver(LoopDriver):
    """The driver that trains and scores image classifiers."""

    data_kind = KIND
    libraries = (*LoopDriver.libraries, "timm")
    settings = (
        *("data.missing", "data.read_as"),
        *("data.label", "data.val_fraction", "data.group", "data.encoding", "data.multi_label"),
        *(
            "data.shards",
            "model.name",
            "model.pretrained",
            "model.weights",
            "model.code",
            "model.args",
        ),
        *("train.image_size", "train.progressive_sizes", "train.data_on_device"),
        *("train.augment", "train.mixup", "train.transform"),
        *supervised.CLASSIFIER_SETTINGS,
        *LOOP_SETTINGS,
    )
    input_reader = ImageReader
    keeps_drift_reference = is_auditable = True
    min_batch_per_rank = MIN_AUTO_SHARE  # for batch norm

    def defaults(self, tree: Tree, folder: Path) -> Tree:
        for_transform = {"train.augment": False} if get(tree, "train.transform") else {}
        return supervised.classifier_defaults(tree) | for_transform

    def requirements(self, spec: Spec, home: Home, target: Target) -> tuple[str, ...]:
        for_plugins = plugins.requirements(spec, home)
        return "torch", "torchvision", "timm", "pillow", "pillow-heif", *builtin.NEEDS, *for_plugins

    def validated_metrics(self, spec: Spec) -> list[str]:
        return supervised.validated_metrics(spec)

    def validate(self, spec: Spec, home: Home) -> Iterator[ValidationIssue]:
        yield from supervised.classifier_issues(spec)
        yield from self.stopping_issues(spec)
        source = Path(str(spec.data and spec.data.source))
        if os.path.isfile(source) and not is_archive(source) and not may_hold_labels(source.name):
            yield ValidationIssue(
                "data.source",
                str(source),
                "give a folder of images, an archive of one, or a table of them.",
            )
        if max(sizes := spec.train.progressive_sizes, default=0) > spec.train.image_size:
            problem = f"none may be above train.image_size, which is {spec.train.image_size}."
            yield ValidationIssue("train.progressive_sizes", sizes, problem)
        yield from _model_issues(spec, home)

    def has_small_steps(self, spec: Spec) -> bool:
        pixels = spec.train.batch_size * spec.train.image_size**2
        return spec.model.name == "small-cnn" or pixels < SMALL_BATCH_PIXELS

    def threads_per_rank(self, spec: Spec) -> int:
        return (
            THREADS_FOR_SMALL_STEPS
            if self.has_small_steps(spec)
            else super().threads_per_rank(spec)
        )

    def prepare(self, run: Run, dataset: Version | None) -> dict[str, Path]:
        assert dataset
        spec = run.spec
        inputs = self.code_input(run)
        supervised.prepare(run, dataset, inputs.get("code"))
        _warn_of_few_photographs(run, dataset)
        if spec.model != Model(name="small-cnn", code=spec.model.code):  # It needs no trial.
            inputs["start"] = _prepare_initial_weights(run, dataset.classes, inputs.get("code"))
        splits = builtin.training_splits(spec, dataset)
        side = math.ceil(spec.train.image_size * SHARD_SCALE)
        form = spec.data.shards if spec.data else "auto"
        return inputs | {"train": data_access.pack(run, KIND, splits, side=side, form=form)}

    def evaluate(
        self, run: Run, held_out: HeldOut | None, champion: Champion | None, report: Path
    ) -> Scored:
        from trainway.evaluation import figures

        assert held_out
        shards = data_access.pack_held_out(run, held_out, self.data_kind)
        scores, problem = supervised.evaluate(run, held_out, shards, champion, report)
        rows, name = (
            scores["challenger"]["per_sample"],
            shards.relative_to(run.home.root).as_posix(),
        )
        # A multi-label sample has no single mistake to show.
        if held_out.is_reported and isinstance(problem, MultiClass):
            figures.draw_worst_mistakes(
                rows,
                lambda worst: data_access.operations_for(run).thumbnails(KIND, name, worst),
                report / "worst-mistakes.png",
            )
        return Scored(scores["challenger"], scores.get("champion"), problem)

    def problem_of(self, run: Run) -> Problem:
        return supervised.evaluated_problem(run)

    def suggest_for_data(self, found: FoundData) -> Draft | None:
        return suggestions.draft_for(found) if found.kind is KIND else None

    def signature(self, run: Run) -> tuple[packages.Columns, packages.Columns]:
        return {"image": "binary"}, builtin.outputs_of(data_access.dataset_of(run))

    def is_exportable(self, config: ModelConfig) -> bool:
        return True

    def warm_start(self, package: Path) -> Tree:
        return {"weights": str(package / "weights.safetensors"), "pretrained": False}

    def defaults_from_parent(self, parent: ModelConfig) -> Tree:
        args = {f"model.args.{name}": value for name, value in parent["args"].items()}
        size = {"train.image_size": parent["preprocessing"]["size"]}
        return super().defaults_from_parent(parent) | args | size

    def fits_parent(self, spec: Spec, parent: ModelConfig) -> bool:
        """Compare the names without timm's tags. A user's own network shows it only once it is built."""
        names = spec.model.name, parent["name"]
        is_custom = any(map(IMPORT_PATH.fullmatch, names))
        return is_custom or len({name.partition(".")[0] for name in names}) == 1


def _warn_of_few_photographs(run: Run, dataset: Version) -> None:
    sides = [sizes["median"] for sizes in dataset.report.get("sizes", {}).values()]
    count, is_default = dataset.splits.get("train", 0), run.spec.model == Model()
    if is_default and count < MIN_PHOTOGRAPHS and min(sides, default=0) >= PHOTOGRAPH_SIDE:
        run.log.warning(
            f"{count:,} photographs are too few to train from random weights. For a far better "
            f"model, add this line to the spec: model: {{name: {PRETRAINED}, pretrained: true}}"
        )


def _model_issues(spec: Spec, home: Home) -> Iterator[ValidationIssue]:
    model = spec.model
    is_outside_catalog = model.name == "small-cnn" or IMPORT_PATH.fullmatch(model.name)
    if model.pretrained and (is_outside_catalog or model.weights):
        problem = (
            "model.weights is set too. To start from those, set this to false."
            if model.weights
            else f"{model.name} has no published weights."
        )
        yield ValidationIssue("model.pretrained", True, problem)
    if model.freeze_backbone and not (model.pretrained or model.weights or ":" in model.name):
        problem = "a frozen backbone needs model.pretrained or model.weights."
        yield ValidationIssue("model.freeze_backbone", True, problem)
    module = model.name.partition(":")[0].partition(".")[0]
    if IMPORT_PATH.fullmatch(model.name) and not (
        model.code or spec.environment.is_custom or find_spec(module)
    ):
        yield ValidationIssue(
            "model.name", model.name, f"no module {module} lies beside the spec. Set model.code."
        )
    # Another environment may know other names, and answers for itself once it is built.
    if (
        not is_outside_catalog
        and not spec.environment.is_custom
        and model.name not in (names := list_model_names(home))
    ):
        advice = suggest(model.name, [*names, "small-cnn"])
        problem = f"not a timm model, torchvision/NAME or module:factory. {advice}"
        yield ValidationIssue("model.name", model.name, problem.strip())


def list_model_names(home: Home) -> list[str]:
    """List the classifiers of this interpreter's timm and torchvision."""
    versions = "-".join(importlib.metadata.version(name) for name in ("timm", "torchvision"))
    path = home / "cache" / f"model-names-{versions}.json"
    if not (names := read_cached(path)):
        write_cached(path, names := call_subprocess("training.image.catalog", {}, "Listing models"))
    return names


def _prepare_initial_weights(run: Run, classes: list[str], code: Path | None) -> Path:
    """Fetch any initial weights now, because compute nodes are often offline.

    The model is tried out on the way, once for each combination of settings.
    """
    model, inherited = run.spec.model, {}
    parent, needs_new_head = download_parent(run, classes)
    if parent:
        model = model.model_copy(update=DRIVER.warm_start(parent.package))
        statistics = {key: parent.config["preprocessing"][key] for key in ("mean", "std")}
        inherited = {"new_head": needs_new_head, "parent_statistics": statistics}
    request = {
        **inherited,
        "settings": in_first_spelling(model.model_dump(mode="json"), "model."),
        "classes": len(classes),
        "size": run.spec.train.image_size,
        "code": code and str(code),
        "progressive_sizes": run.spec.train.progressive_sizes,
    }
    weights = model.weights and file_digest(Path(model.weights))
    return builtin.prepare_folder(
        run, "training.image.prepare", request, "Preparing the model", weights
    )


DRIVER = ImageDriver()
