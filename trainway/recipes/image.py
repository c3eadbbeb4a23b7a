"""The recipe `image`."""

from __future__ import annotations

import importlib.metadata
import math
import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trainway import metrics, snapshots
from trainway.ask import ask
from trainway.data import class_folders
from trainway.data.archives import is_archive
from trainway.data.listing import list_files
from trainway.data.manifest import Findings
from trainway.data.packing import pack
from trainway.data.shards import Shards
from trainway.data.store import Store, Version
from trainway.errors import BadInput, suggest
from trainway.files import building, digest_of, file_digest, read_json, write_json
from trainway.home import Home
from trainway.recipes import builtin
from trainway.recipes.base import Scores
from trainway.runs.run import Run
from trainway.spec.fields import IMPORT_PATH
from trainway.spec.mistakes import Mistake, missing
from trainway.spec.model import Model, Spec
from trainway.tables import to_csv

# Shards keep this many times the model's input, so that a crop of half the area needs no enlarging.
SHARD_SCALE = 1.43


class ImageRecipe:
    data_kind = "images"
    needs: tuple[str, ...] = (
        "torch",
        "torchvision",
        "timm",
        "safetensors",
        "numpy",
        "pillow",
        "pydantic",
    )
    training_job = staticmethod(builtin.training_job)

    def mistakes(self, spec: Spec, home: Home) -> Iterator[Mistake]:
        if spec.data is None:
            yield Mistake("data.source", None, "the image recipe needs data.")
        elif spec.data.label:
            yield Mistake(
                "data.label", spec.data.label, "pictures take their label from their folder."
            )
        if spec.gate.metric not in metrics.CLASSIFICATION:
            advice = suggest(spec.gate.metric, metrics.CLASSIFICATION)
            yield Mistake("gate.metric", spec.gate.metric, f"not a metric of this recipe. {advice}")
        elif spec.gate.metric != "loss" and (spec.gate.min or 0) > 1:
            yield Mistake("gate.min", spec.gate.min, "this metric runs from 0 to 1, so 90% is 0.9.")
        stopping = spec.train.early_stopping
        if stopping and stopping.metric == "accuracy" and (stopping.target or 0) > 1:
            problem = "accuracy runs from 0 to 1, so 90% is 0.9."
            yield Mistake("train.early_stopping.target", stopping.target, problem)
        source = Path(str(spec.data and spec.data.source))
        if os.path.isfile(source) and not is_archive(source):
            yield Mistake(
                "data.source", str(source), "give a folder of pictures, or an archive of one."
            )
        yield from _model_mistakes(spec, home)

    def prepare(self, run: Run) -> dict[str, Path]:
        spec, store, dataset = run.spec, Store(run.home), _dataset(run)
        weights = spec.train.class_weights
        for label in (
            sorted(set(weights) - set(dataset.classes)) if isinstance(weights, dict) else ()
        ):
            cause = f"train.class_weights names {label}, which is not a class."
            raise BadInput(cause, suggest(label, dataset.classes))
        inputs = {}
        if spec.model.code:
            # The copy is published with the model, so it takes nothing but code.
            files = snapshots.user_files(Path(spec.model.code), run.home, suffix=".py")
            run.say(f"The model keeps a copy of the {len(files)} .py files in {spec.model.code}.")
            inputs["code"] = snapshots.snapshot(run.home, files)
        if spec.model != Model(name="small-cnn"):  # which takes any size, and needs no trial
            inputs["start"] = _starting_point(run, len(dataset.classes), inputs.get("code"))
        # Early stopping chooses, so it must not see the split that is reported.
        hidden = dataset.reported_split == "val" and spec.train.early_stopping
        splits = ["train"] if hidden else ["train", "val"]
        side = math.ceil(spec.train.image_size * SHARD_SCALE)
        return inputs | {"train": pack(store, dataset.digest, splits, side, run.progress)}

    def evaluate(
        self, run: Run, champion: Path | None, report: Path
    ) -> tuple[Scores, Scores | None]:
        from trainway import figures

        dataset = _dataset(run)
        split = dataset.reported_split
        shards = Shards(pack(Store(run.home), dataset.digest, [split], None, run.progress))
        ids = shards.ids()
        scored = builtin.score(run, shards.folder, ids, champion)
        rows = scored["challenger"]
        (report / "predictions.csv").write_text(to_csv(rows), encoding="utf-8", newline="")
        figures.confusion_matrix(rows, dataset.classes, report / "confusion-matrix.png")
        figures.worst_mistakes(
            rows, lambda id: shards.picture(ids.index(id)), report / "worst-mistakes.png"
        )
        about = {"split": split, "samples": len(ids)}
        scores = {
            role: about | metrics.classification(scored[role], dataset.classes) for role in scored
        }
        return scores["challenger"], scores.get("champion")

    def export(self, run: Run, into: Path, lineage: dict[str, Any]) -> str:
        outputs = {"label": "string", "probability": "double"}
        return builtin.export(run, into, {"image": "binary"}, outputs, lineage)

    def inputs_in(self, path: str) -> list[str]:
        if problem := missing(os.path.abspath(path)):
            raise BadInput(f"{path}: {problem}")
        if not os.path.isdir(path):
            return [path]
        files = list_files(Path(path), Findings())
        found = [str(file) for name, file in files.items() if class_folders.is_picture(name)]
        if not found:
            raise BadInput(f"{path} holds no pictures.")
        return found


def _dataset(run: Run) -> Version:
    named = run.read().dataset or {}
    return Store(run.home).find(f"{named['name']}:{named['version']}")


def _model_mistakes(spec: Spec, home: Home) -> Iterator[Mistake]:
    model = spec.model
    own = model.name == "small-cnn" or IMPORT_PATH.fullmatch(model.name)
    if model.pretrained and (own or model.weights):
        problem = (
            "model.weights is set too."
            if model.weights
            else f"{model.name} has no published weights."
        )
        yield Mistake("model.pretrained", True, problem)
    if model.freeze_backbone and not (model.pretrained or model.weights or ":" in model.name):
        problem = "a frozen backbone needs model.pretrained or model.weights."
        yield Mistake("model.freeze_backbone", True, problem)
    module = model.name.partition(":")[0].partition(".")[0]
    if IMPORT_PATH.fullmatch(model.name) and not (
        model.code or spec.environment.requirements or find_spec(module)
    ):
        yield Mistake(
            "model.name", model.name, f"no module {module} lies beside the spec. Set model.code."
        )
    # Another environment may know other names, and answers for itself once it is built.
    if (
        not own
        and not spec.environment.requirements
        and model.name not in (names := _catalog(home))
    ):
        advice = suggest(model.name, [*names, "small-cnn"])
        problem = f"not a timm model, torchvision/NAME or module:factory. {advice}"
        yield Mistake("model.name", model.name, problem.strip())


def _catalog(home: Home) -> list[str]:
    versions = "-".join(importlib.metadata.version(name) for name in ("timm", "torchvision"))
    path = home / "cache" / f"model-names-{versions}.json"
    if not path.exists():
        write_json(path, ask("training.image.catalog", {}, "Listing models"))
    return read_json(path)


def _starting_point(run: Run, classes: int, code: Path | None) -> Path:
    """Any first weights, fetched now because compute nodes are often offline. The model is tried
    out on the way, once for each such combination."""
    model, record = run.spec.model, run.read()
    request = {
        "settings": model.model_dump(mode="json"),
        "classes": classes,
        "size": run.spec.train.image_size,
        "code": code and str(code),
    }
    weights = model.weights and file_digest(Path(model.weights))
    key = digest_of([request, weights, record.library, record.environment])
    folder = run.home / "cache" / f"start-{key[:32]}"
    if not folder.exists():
        with building(folder) as scratch:
            request["into"] = str(scratch)
            builtin.ask_in_environment(
                run, "training.image.prepare", request, "Preparing the model"
            )
    return folder
