"""The driver of the recipe `script`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.files import write_json
from trainway.core.home import Home
from trainway.data.kind import DataKind
from trainway.data.store.versions import Version
from trainway.environments import ignored_files, snapshots
from trainway.environments.imports import imported_packages, unknown_imports
from trainway.evaluation.rows import Scores
from trainway.evaluation.sample_results import SampleResults
from trainway.models.config import ModelConfig, read_config
from trainway.models.descriptions import Lineage
from trainway.models.packages import package_in
from trainway.recipes.base import Champion, HeldOut, RecipeDriver, Scored
from trainway.recipes.common import data_access
from trainway.recipes.common.inputs import InputReader
from trainway.recipes.common.suggestion import Draft
from trainway.recipes.data_kinds import kind_named
from trainway.recipes.script import (
    arguments,
    attached_loader,
    flavours,
    jobs,
    model_files,
    model_scoring,
    output_dataset,
    reported_scores,
    repository,
    results,
    suggest,
    uses,
)
from trainway.recipes.script import settings as script_settings
from trainway.recipes.script.data_kind import KIND
from trainway.recipes.script.inputs import READERS
from trainway.recipes.script.objective import ScriptObjective
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.runtime.job import Job
from trainway.spec.issues import ValidationIssue
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.targets.base import Target
from trainway.tracking.mlflow_store import tracking_uri


class ScriptDriver(RecipeDriver):
    """The driver that runs a user's script, and collects its scores and its model."""

    data_kind = KIND
    settings = ("script", "data.encoding", "data.missing", "data.read_as", "data.multi_label")
    settings_advice = "A script gets its settings through script.params."
    code_setting = "script.code"
    objective = ScriptObjective
    runs_users_program = True
    main_settings = ()
    length_setting = "script.params.NAME"
    example_setting = "script.params.lr"

    def defaults(self, tree: Tree, folder: Path) -> Tree:
        return script_settings.defaults(tree, folder)

    def requirements(self, spec: Spec, home: Home, target: Target) -> list[str]:
        """List what the code imports, for a default environment where this interpreter is out of reach."""
        if not spec.script or spec.environment.is_custom or target.is_this_machine:
            return []
        needs, compute = imported_packages(Path(spec.script.code), home), spec.compute
        has_ranks = (compute.nodes, compute.processes_per_node) != (1, 1)
        if has_ranks and compute.launcher in ("torchrun", "accelerate"):
            needs.append("torch")
        return needs

    def unknown_imports(self, spec: Spec, home: Home, target: Target) -> list[str]:
        if not spec.script or spec.environment.is_custom or target.is_this_machine:
            return []
        return unknown_imports(Path(spec.script.code), home, str(spec.script.command))

    def validate(self, spec: Spec, home: Home) -> Iterator[ValidationIssue]:
        script = spec.script
        if script is None:
            yield ValidationIssue(
                "script", None, 'the recipe needs one, like {command: "python train.py"}.'
            )
            return
        yield from script_settings.issues(spec, script)
        yield from uses.issues(script)
        yield from output_dataset.issues(spec, script)

    def validate_on(self, spec: Spec, target: Target) -> Iterator[ValidationIssue]:
        place = spec.script.checkpoints if spec.script else None
        if place and not target.has_shared_storage and not place.startswith("{output}"):
            problem = "on this target the working folder goes with its job. Save them in {output}."
            yield ValidationIssue("script.checkpoints", place, problem)

    def prepare(self, run: Run, dataset: Version | None) -> dict[str, Path]:
        files = self.code_files(run.spec, run.home)
        inputs = {"code": self.copy_code(run, files)}
        write_json(run.folder / jobs.LEFT_OUT_FILE, files.left_out)
        if not jobs.reaches(run.target, tracking_uri(run.home)) and any(
            re.search(rb"(import|from) mlflow", path.read_bytes())
            for name, path in files.items()
            if name.endswith(".py")
        ):
            run.log.warning(
                "The script's own MLflow calls cannot reach this run, and so not the gate. Write to "
                "TensorBoard or a metrics.json, or on a cluster set MLFLOW_TRACKING_URI to a server."
            )
        if dataset:
            run.progress("Laying out the data")
            inputs["data"] = data_access.pack(run, KIND)
        assert run.spec.script
        return inputs | uses.prepare_folders(run.home, run.spec.script, run.spec.script.uses)

    def training_job(self, run: Run) -> Job:
        return jobs.training_job(run)

    def evaluate(
        self, run: Run, held_out: HeldOut | None, champion: Champion | None, report: Path
    ) -> Scored:
        assert run.spec.script
        record, command = run.read(), run.spec.script.evaluate
        if record.uses and not command:
            assert held_out
            return model_scoring.score(run, held_out, report)
        data = record.inputs.get("data")
        if held_out and (record.uses or not held_out.is_reported):
            folder = data_access.pack_held_out(run, held_out, KIND)
            data = str(folder.relative_to(run.home.root))
        if record.uses:
            evaluation = jobs.evaluate(run, run.home / record.inputs["model"], data, report)[0]
            return Scored(
                evaluation,
                None,
                results.problem_of(evaluation),
                metric=reported_scores.gate_metric(run.spec.gate, evaluation),
            )
        tracking = Tracking(run)
        tracking.with_retries(tracking.reopen)  # a script's `end_run` has marked it as finished
        scores = results.read_reported_scores(run, tracking.logged().data.metrics)
        results.fetch_history_report(run, run.job_folder("train"), report)
        if command:
            return _evaluate_by_command(run, scores, data, champion, report)
        results.warn_of_gaps(run, scores)
        scored = reported_scores.score_weights(
            run, scores, model_files.time_of_weights(run, tracking)
        )
        # Each model's own word is comparable only if both were given the same data.
        data_digest = record.dataset.digest if record.dataset else None
        if champion and champion.dataset_digest == data_digest:
            return replace(scored, champion=champion.metrics)
        return replace(
            scored, champion_error="It reported its scores on other data. Add script.evaluate."
        )

    def export(self, run: Run, into: Path, lineage: Lineage) -> str | None:
        model = model_files.collect_model(run, Tracking(run))
        if model is None:
            return None
        flavours.save_for_mlflow(run, model, into, lineage)
        return model_files.digest_model(run, model)

    def output_dataset(self, spec: Spec) -> str | None:
        return spec.script.dataset if spec.script else None

    def fetch_output(self, run: Run, into: Path) -> None:
        output_dataset.fetch_output(run, into)

    def loader_settings(self, function: str, code: Path) -> Tree:
        return {"script.load": function, "script.code": str(code)}

    def write_loader(
        self, spec: Spec, home: Home, dataset_digest: str, model: Path, into: Path
    ) -> None:
        attached_loader.write_loader(spec, home, dataset_digest, model, into)

    def suggest_for_code(self, path: Path, answers: Mapping[str, str]) -> Draft | None:
        scripts = repository.candidates(path)
        return suggest.draft_for(path, scripts, answers.get("script")) if scripts else None

    def read_results(self, run: Run) -> SampleResults | None:
        return results.read_sample_results(run)

    def warnings(self, spec: Spec) -> Iterator[str]:
        assert spec.script
        for name in spec.script.params:
            if problem := self.sweep_problem(spec, f"script.params.{name}"):
                yield f"script.params.{name} has no effect: {problem}"

    def code_files(self, spec: Spec, home: Home) -> snapshots.UserFiles:
        assert spec.script
        source = spec.data.source if spec.data else None
        data = (Path(source),) if isinstance(source, str) else ()  # it may lie among the code
        apart = (*data, *uses.paths_in(spec.script))
        return ignored_files.with_ignored(Path(spec.script.code), home, apart)

    def data_kind_for(self, run: Run) -> DataKind:
        """Return the kind `files`, or the kind that a registered model reads.

        To score a model without `script.evaluate`, Trainway reads the labels itself.
        """
        record = run.read()
        if record.uses and run.spec.script and not run.spec.script.evaluate:
            return kind_named(read_config(run.home / record.inputs["model"])["inputs"])
        return self.data_kind

    def predictor_in(self, mlflow_model: Path) -> Path:
        if predictor := flavours.predictor_in(mlflow_model):
            if read_config(predictor).get("lacks_normalize"):
                raise BadInput(
                    "Nothing says how this ONNX model's images were normalized in training.",
                    flavours.NORMALIZE_ADVICE,
                    code="script.unknown_normalization",
                )
            return predictor
        raise BadInput(
            "Only its own code knows how to run this script's model.",
            "Name a function that loads it, with `trainway models attach` or, before training, as "
            "script.load. Its model card says how to get its files.",
            code="script.no_loader",
        )

    def reader_for(self, config: ModelConfig) -> type[InputReader]:
        return READERS[config["inputs"]]

    def settings_to_reuse(self, package: Path, kept: Tree) -> Tree:
        """Add a `data` section if the spec has none.

        A script may have had no data, but `data` also says how inputs are read.
        """
        return {"data": {"source": "."}} | kept

    def inputs_to_reuse(
        self, spec: Spec, home: Home, mlflow_model: Path, code_digest: str
    ) -> dict[str, Path]:
        assert spec.script
        if not spec.script.evaluate and flavours.predictor_in(mlflow_model):
            return {"model": self.predictor_in(mlflow_model)}
        if not (spec.script.evaluate and (home / "code" / code_digest).is_dir()):
            raise BadInput(
                "This script's model is scored by its script.evaluate, in the home that trained it.",
                "Give the command with --set script.evaluate=…; or name a function that loads it, "
                "with `trainway models attach` or script.load.",
                code="script.no_evaluate_command",
            )
        return {"code": home / "code" / code_digest} | uses.prepare_for_evaluation(
            home, spec.script
        )

    def shares_inputs(self, spec: Spec, trial: Spec) -> bool:
        """Tell whether a trial has its parent's folder of code, and uses the same.

        The code is copied once, so that editing it does not change later trials.
        """
        ours, its = spec.script, trial.script
        return bool(ours and its and (ours.code, ours.uses) == (its.code, its.uses))

    def sweep_problem(self, spec: Spec, key: str) -> str | None:
        if not ((script := spec.script) and key.startswith("script.params.")):
            return None
        placeholder = f"{{{key.removeprefix('script.params.')}}}"
        swept = spec.sweep and spec.sweep.space.get("script.command")
        commands = str([script.command, script.evaluate, script.resume, swept])
        if placeholder in commands or arguments.may_read_options(script):
            return None
        return f"script.command has no {placeholder}."


def _evaluate_by_command(
    run: Run, logged: Scores, data: str | None, champion: Champion | None, report: Path
) -> Scored:
    """Run `script.evaluate` for the run's model and for the champion."""
    model = model_files.collect_model(run, Tracking(run))
    if model is None:
        raise BadInput(
            "script.evaluate has no model to score.",
            model_files.WHERE_MODELS_GO,
            code="script.no_model",
        )
    evaluation, ids = jobs.evaluate(run, model, data, report)
    gate = run.spec.gate
    metric = reported_scores.gate_metric(gate, evaluation) or reported_scores.gate_metric(
        gate, logged
    )
    if metric in evaluation:
        scored = Scored(logged, metric=metric, doubts=reported_scores.loss_doubts(run, logged))
    else:
        weights = model_files.time_of_weights(run, Tracking(run))
        scored = reported_scores.score_weights(run, logged, weights)
    scored = replace(
        scored, challenger=scored.challenger | evaluation, problem=results.problem_of(evaluation)
    )
    if not champion:
        return scored
    wrapped = package_in(champion.folder)
    folder = wrapped if wrapped.is_dir() else champion.folder
    champion_scores, champion_ids = jobs.evaluate(run, folder, data, None)
    if champion_ids != ids:
        return replace(scored, champion_error="script.evaluate scored other samples for it.")
    return replace(scored, champion=champion_scores)


DRIVER = ScriptDriver()
