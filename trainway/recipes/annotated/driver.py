"""What the drivers of detection and segmentation share."""

from __future__ import annotations

import base64
import io
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from PIL import Image

from trainway.core.errors import suggest
from trainway.core.files import file_digest
from trainway.core.home import Home
from trainway.data.report.previews import Index
from trainway.data.store.versions import Version
from trainway.evaluation.problems import Problem
from trainway.evaluation.rows import Row
from trainway.models import packages
from trainway.models.config import ModelConfig
from trainway.recipes.annotated import drawing
from trainway.recipes.annotated.suggest import BACKBONE, CPU_SIDE, draft_for
from trainway.recipes.base import Champion, HeldOut, Scored
from trainway.recipes.common import builtin, data_access, plugins
from trainway.recipes.common.loop import LOOP_SETTINGS, LoopDriver
from trainway.recipes.common.references import download_parent
from trainway.recipes.common.suggestion import Draft, FoundData
from trainway.recipes.image.driver import list_model_names
from trainway.recipes.image.inference import decode
from trainway.runs.run import Run
from trainway.spec.fields import OFF
from trainway.spec.issues import ValidationIssue
from trainway.spec.load import get
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.targets.base import Target

SETTINGS = (
    *("data.val_fraction", "data.group", "data.encoding", "data.read_as", "data.shards"),
    *("model.name", "model.pretrained", "model.weights", "model.args", "model.code"),
    *("model.freeze_backbone", "train.image_size", "train.augment"),
    *LOOP_SETTINGS,
)
WIDTH_STEP = 32  # the groups of the heads' group norm
PANEL_SIDE = 384
WORST_SHOWN, WORST_COLUMNS = 12, 2


class AnnotatedDriver(LoopDriver):
    """The base of the recipes whose samples are images with boxes or masks.

    Attributes:
        validated: The metrics that the loop scores after each epoch.
        torchvision_models: The names that may follow `torchvision/`.
        answer_column: The MLflow model's output, with its type.
    """

    libraries = (*LoopDriver.libraries, "timm")
    validated: ClassVar[tuple[str, ...]]
    torchvision_models: ClassVar[tuple[str, ...]]
    answer_column: ClassVar[packages.Columns]

    settings = SETTINGS
    main_settings = (*LoopDriver.main_settings, "train.image_size")
    keeps_drift_reference = True
    samples_per_device = 2

    @abstractmethod
    def draw_truth_and_prediction(
        self, image: Image.Image, row: Row, classes: Sequence[str]
    ) -> tuple[Image.Image, Image.Image]:
        """Draw a row's annotations over a small copy of its image, and its prediction over another."""

    def defaults(self, tree: Tree, folder: Path) -> Tree:
        defaults: Tree = {
            "model.name": BACKBONE,
            "model.pretrained": not get(tree, "model.weights"),
            "train.epochs": 20,
            "train.image_size": CPU_SIDE,
            "train.warmup": 0.1,
            "train.schedule": "cosine",
        }
        if not get(tree, "train.batch_size_per_process"):
            defaults["train.batch_size"] = 4
        if str(get(tree, "train.augment")).lower() not in OFF:
            defaults |= {"train.augment.crop_min_scale": 0.6, "train.augment.color": 0.2}
        if str(get(tree, "train.early_stopping")).lower() not in ("none", *OFF):
            defaults["train.early_stopping.metric"] = self.validated[0]
        return super().defaults(tree, folder) | defaults

    def validated_metrics(self, spec: Spec) -> Sequence[str]:
        return self.validated

    def validate(self, spec: Spec, home: Home) -> Iterator[ValidationIssue]:
        yield from super().validate(spec, home)
        model = spec.model
        if erase := spec.train.augment.erase:
            yield ValidationIssue("train.augment.erase", erase, "it would hide what is annotated.")
        if model.pretrained and model.weights:
            yield ValidationIssue(
                "model.pretrained",
                True,
                "model.weights is set too. To start from those, set this to false.",
            )
        if model.freeze_backbone and not (model.pretrained or model.weights):
            problem = "a frozen backbone needs model.pretrained or model.weights."
            yield ValidationIssue("model.freeze_backbone", True, problem)
        width = model.args.get("width", WIDTH_STEP)
        if not (isinstance(width, int) and 0 < width <= 1024 and width % WIDTH_STEP == 0):
            problem = f"give a multiple of {WIDTH_STEP}, up to 1024."
            yield ValidationIssue("model.args.width", width, problem)
        yield from self._name_issues(spec, home)

    def _name_issues(self, spec: Spec, home: Home) -> Iterator[ValidationIssue]:
        name, known = spec.model.name, [f"torchvision/{one}" for one in self.torchvision_models]
        if not name.startswith("torchvision/"):
            if name == BACKBONE or spec.environment.is_custom:  # That answers once it is built.
                return
            known += [one for one in list_model_names(home) if not one.startswith("torchvision/")]
        if name not in known:
            problem = f"neither a timm backbone nor torchvision's model for {spec.recipe}."
            yield ValidationIssue("model.name", name, f"{problem} {suggest(name, known)}".strip())

    def requirements(self, spec: Spec, home: Home, target: Target) -> Sequence[str]:
        for_plugins = plugins.requirements(spec, home)
        return "torch", "torchvision", "timm", "pillow", "pillow-heif", *builtin.NEEDS, *for_plugins

    def prepare(self, run: Run, dataset: Version | None) -> dict[str, Path]:
        assert dataset and run.spec.data
        spec, inputs = run.spec, self.code_input(run)
        plugins.try_out(run, self.problem, inputs.get("code"))
        inputs["start"] = self._prepare_initial_weights(run, dataset.classes)
        splits, side = builtin.training_splits(spec, dataset), spec.train.image_size
        packed = data_access.pack(run, self.data_kind, splits, side=side, form=run.spec.data.shards)
        return inputs | {"train": packed}

    def _prepare_initial_weights(self, run: Run, classes: list[str]) -> Path:
        """Fetch any initial weights now, because compute nodes are often offline, and try the model."""
        model = run.spec.model
        parent, needs_new_head = download_parent(run, classes)
        if parent:
            model = model.model_copy(update=self.warm_start(parent.package))
        request = {
            "recipe": run.spec.recipe,
            "settings": model.model_dump(mode="json", exclude={"code", "freeze_backbone"}),
            "classes": len(classes),
            "side": -(-run.spec.train.image_size // 32) * 32,
            "new_head": needs_new_head,
        }
        weights = model.weights and file_digest(Path(model.weights))
        return builtin.prepare_folder(
            run, "training.annotated.prepare", request, "Preparing the model", weights
        )

    def evaluate(
        self, run: Run, held_out: HeldOut | None, champion: Champion | None, report: Path
    ) -> Scored:
        scored = super().evaluate(run, held_out, champion, report)
        if held_out and held_out.is_reported:
            self._draw_worst(run, held_out, scored.challenger["per_sample"], report)
        return scored

    def _draw_worst(self, run: Run, held_out: HeldOut, rows: list[Row], report: Path) -> None:
        worst = sorted(map(self.problem.restore, rows), key=lambda row: -row["loss"])[:WORST_SHOWN]
        packed = data_access.pack_held_out(run, held_out, self.data_kind).relative_to(run.home.root)
        thumbnails = data_access.operations_for(run).thumbnails(
            self.data_kind, packed.as_posix(), [row["id"] for row in worst]
        )
        images = (Image.open(io.BytesIO(base64.b64decode(one))) for one in thumbnails)
        pairs = [
            (row["id"][-70:], self._draw_pair(image, row, held_out.dataset.classes))
            for image, row in zip(images, worst, strict=True)
        ]
        drawing.in_grid(pairs, WORST_COLUMNS).save(report / "worst-images.png", compress_level=1)

    def _draw_pair(self, image: Image.Image, row: Row, classes: Sequence[str]) -> Image.Image:
        scale = PANEL_SIDE / max(image.size)
        panel = image.resize(
            (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
        )
        truth, prediction = self.draw_truth_and_prediction(panel, row, classes)
        return drawing.in_grid([("Truth", truth), ("Prediction", prediction)], 2)

    def draw_result(self, row: Row, index: Index) -> bytes | None:
        image = decode(index.path_of(row["id"]).read_bytes(), index.manifest.levels)
        return drawing.to_jpeg(self._draw_pair(image, row, index.manifest.classes))

    def suggest_for_data(self, found: FoundData) -> Draft | None:
        return draft_for(self.problem.name, found) if found.kind is self.data_kind else None

    def signature(self, run: Run) -> tuple[packages.Columns, packages.Columns]:
        return {"image": "binary"}, self.answer_column

    def is_exportable(self, config: ModelConfig) -> bool:
        return True

    def problem_of_export(self, config: ModelConfig, dataset: Version) -> Problem:
        return self.problem

    def warm_start(self, package: Path) -> Tree:
        return {"weights": str(package / "weights.safetensors"), "pretrained": False}

    def defaults_from_parent(self, parent: ModelConfig) -> Tree:
        args = {f"model.args.{name}": value for name, value in parent["args"].items()}
        size = {"train.image_size": parent["preprocessing"]["size"]}
        return super().defaults_from_parent(parent) | args | size
