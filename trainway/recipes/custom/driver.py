"""A user's own recipe, `module:Class`, on the driver's side. `training/own` runs the class."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput, suggest
from trainway.core.home import Home
from trainway.data.sources.listing import Listing
from trainway.data.store.versions import Version
from trainway.evaluation import metrics
from trainway.evaluation.problems import Regression
from trainway.models import packages
from trainway.recipes.base import Champion, HeldOut, Scored, without_effect
from trainway.recipes.common import builtin, data_access, plugins
from trainway.recipes.common.inputs import InputReader, Item
from trainway.recipes.common.loop import LoopRecipe
from trainway.runs.run import Run
from trainway.spec.issues import ValidationIssue
from trainway.spec.load import Tree
from trainway.spec.migrations import spec_for_job
from trainway.spec.model import Data, Model, Spec
from trainway.targets.base import Target

USED_OF_DATA = ("source", "name", "copy", "dask", "workers")
UNUSED = (
    *(f"data.{key}" for key in Data.model_fields if key not in USED_OF_DATA),
    *(f"model.{key}" for key in Model.model_fields if key not in ("code", "args")),
    *(f"train.{key}" for key in ("image_size", "progressive_sizes", "sequence_length", "augment")),
    *(
        f"train.{key}"
        for key in ("class_weights", "label_smoothing", "mixup", "folds", "threshold")
    ),
    *(f"train.{key}" for key in ("loss", "transform", "metrics", "activation_checkpointing")),
    *(f"train.{key}" for key in ("data_on_device", "group_by_length")),
)


class FileReader(InputReader):
    data_kind = "files"
    noun = "files"
    upload_label = "A file"
    items_per_part = 32

    @classmethod
    def answer_columns(cls, config: dict[str, Any], embeddings: bool) -> list[str]:
        if embeddings:
            raise BadInput("A model of your own recipe gives only what its method predict returns.")
        return []

    def readable(self, listing: Listing) -> list[str]:
        return list(listing)

    def read_file(self, name: str, path: str) -> Iterator[Item]:
        yield {"input": name, "path": path}

    def read_version(self, version: Version) -> Iterator[Item]:
        raise BadInput(
            f"Only the recipe knows which files of {version.name} are inputs.", "Name those."
        )


class OwnRecipe(LoopRecipe):
    data_kind = "files"
    input_reader = FileReader
    main_settings = ("train.epochs", "train.batch_size", "train.lr")

    def defaults(self, tree: Tree, folder: Path) -> Tree:
        return {"gate.metric": "loss"}

    def requirements(self, spec: Spec, home: Home, target: Target) -> tuple[str, ...]:
        return "torch", *builtin.NEEDS, *plugins.requirements(spec, home)

    def validate(self, spec: Spec, home: Home) -> Iterator[ValidationIssue]:
        yield from builtin.issues(spec, None)
        yield from plugins.issues(spec)
        if spec.gate.slices not in ("auto", []):
            problem = "only your recipe knows its samples, so they have no columns to slice by."
            yield ValidationIssue("gate.slices", spec.gate.slices, problem)
        yield from without_effect(spec, UNUSED, "Your recipe gets its settings through model.args.")

    def prepare(self, run: Run, dataset: Version | None) -> dict[str, Path]:
        run.progress("Laying out the data")
        inputs = self.code_input(run) | {"train": data_access.packed(run, "lay_out")}
        plugins.try_out(run, Regression(), inputs.get("code"))
        if not data_access.is_on_target(run):
            _try_out(run, inputs["train"], inputs.get("code"))
        return inputs

    def evaluate(
        self, run: Run, held_out: HeldOut | None, champion: Champion | None, report: Path
    ) -> Scored:
        others = {"champion": champion.package} if champion else {}
        assert held_out
        data = data_access.pack_held_out(run, held_out, self.data_kind)
        scored = builtin.score(run, held_out, data, None, others, report)
        rows, trouble = scored["challenger"], None
        if len({(own[0]["split"], own[0]["of"]) for own in scored.values()}) > 1:
            trouble = "Its copy of the recipe reads other held-out samples."
            del scored["champion"]
        config, code = plugins.of_model(run)
        own = plugins.own_scores(
            run, held_out, scored, {key: config[key] for key in ("recipe", "args")}, code
        )
        about = {"split": rows[0]["split"], "samples": len(rows)}
        scores = {
            role: about
            | own[role]
            | metrics.scores(scored[role], "loss")
            | {"per_sample": scored[role]}
            for role in own
        }
        return Scored(scores["challenger"], scores.get("champion"), trouble)

    def signature(self, run: Run) -> tuple[packages.Columns, packages.Columns]:
        return {"file": "binary"}, {}


def _try_out(run: Run, data: Path, code: Path | None) -> None:
    spec = run.spec
    settings = spec_for_job(spec.stored(), run.protocol.version)
    request = {"settings": settings, "data": str(data), "code": code and str(code)}
    known = builtin.remembered(run, "training.custom.task", request, "Trying the recipe")["metrics"]
    asked = {"gate.metric": spec.gate.metric}
    asked |= {f"gate.require.{metric}": metric for metric in spec.gate.require}
    if spec.train.early_stopping:
        asked["train.early_stopping.metric"] = spec.train.early_stopping.metric
    for key, metric in asked.items():
        if metric not in known:
            raise BadInput(
                f"{key} is {metric}, which {spec.recipe} does not give.", suggest(metric, known, 30)
            )
