"""A user's own recipe, `module:Class`, on the driver's side. `training/custom` runs the class."""

from collections.abc import Iterator
from pathlib import Path

from trainway.core.errors import BadInput, suggest
from trainway.core.home import Home
from trainway.core.tables import flat_cells, to_csv
from trainway.data.store.versions import Version
from trainway.evaluation.problems import Problem
from trainway.evaluation.rows import Row
from trainway.models import packages
from trainway.recipes.base import Champion, HeldOut, Scored
from trainway.recipes.common import builtin, data_access, plugins
from trainway.recipes.common.loop import LOOP_SETTINGS, LoopDriver
from trainway.recipes.custom.inputs import FileReader
from trainway.recipes.script.data_kind import KIND as FILES
from trainway.runs.run import Run
from trainway.spec.issues import ValidationIssue
from trainway.spec.migrations import spec_for_job
from trainway.spec.model import Spec


class CustomDriver(LoopDriver):
    """The driver of a custom recipe, which trains the user's class in Trainway's loop."""

    data_kind = FILES
    settings = ("model.code", "model.args", *LOOP_SETTINGS)
    settings_advice = "Your recipe gets its settings through model.args."
    input_reader = FileReader
    main_settings = ("train.epochs", "train.batch_size", "train.lr")

    def validated_metrics(self, spec: Spec) -> None:
        return None

    def validate(self, spec: Spec, home: Home) -> Iterator[ValidationIssue]:
        yield from builtin.issues(spec, None)
        yield from plugins.issues(spec)
        if spec.gate.slices not in ("auto", []):
            problem = "only your recipe knows its samples, so they have no columns to slice by."
            yield ValidationIssue("gate.slices", spec.gate.slices, problem)

    def prepare(self, run: Run, dataset: Version | None) -> dict[str, Path]:
        run.progress("Laying out the data")
        inputs = self.code_input(run) | {"train": data_access.pack(run, FILES)}
        plugins.try_out(run, Problem(), inputs.get("code"))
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
        if "layouts" in rows[0]:
            _write_without_layouts(rows, report / "predictions.csv")
        if len({(results[0]["split"], results[0]["of"]) for results in scored.values()}) > 1:
            trouble = "Its copy of the recipe reads other held-out samples."
            del scored["champion"]
        config, code = plugins.model_code(run)
        results = plugins.compute_custom_metrics(
            run, held_out, scored, {"recipe": config["recipe"], "args": config["args"]}, code
        )
        about = {"split": rows[0]["split"], "samples": len(rows)}
        scores = {
            role: about
            | results[role]
            | (Problem().scores(scored[role]) if _has_loss(scored[role]) else {})
            | {"per_sample": scored[role]}
            for role in results
        }
        return Scored(scores["challenger"], scores.get("champion"), champion_error=trouble)

    def signature(self, run: Run) -> tuple[packages.Columns, packages.Columns]:
        return {"file": "binary"}, {}


def _has_loss(rows: list[Row]) -> bool:
    return all("loss" in row for row in rows)


def _write_without_layouts(rows: list[Row], file: Path) -> None:
    """Write the rows as a table, without the types and shapes that only `metrics` needs."""
    shown = ({key: value for key, value in row.items() if key != "layouts"} for row in rows)
    file.write_text(to_csv(list(map(flat_cells, shown))), "utf-8", newline="")


def _try_out(run: Run, data: Path, code: Path | None) -> None:
    spec = run.spec
    settings = spec_for_job(spec.model_dump(mode="json"), run.protocol.version)
    request = {"settings": settings, "data": str(data), "code": code and str(code)}
    known = builtin.call_once(run, "training.custom.task", request, "Trying the recipe")["metrics"]
    asked = {"gate.metric": spec.gate.metric}
    asked |= {f"gate.require.{metric}": metric for metric in spec.gate.require}
    if spec.train.early_stopping:
        asked["train.early_stopping.metric"] = spec.train.early_stopping.metric
    for key, metric in asked.items():
        if metric == "loss" and metric not in known:
            raise BadInput(
                f"{key} is loss, but the model of {spec.recipe} gives no loss in eval mode.",
                f"Set {key} to one of the recipe's metrics: {', '.join(known)}."
                if known
                else f"Add the methods scores and metrics, and set {key} to one of those metrics.",
                code="evaluation.unknown_metric",
            )
        if metric not in known:
            raise BadInput(
                f"{key} is {metric}, which {spec.recipe} does not give.",
                suggest(metric, known, 30),
                code="evaluation.unknown_metric",
            )


DRIVER = CustomDriver()
