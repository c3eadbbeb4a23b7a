"""Trainway from Python: `train`, `predict`, and a `Client` with every command as a method."""

# ruff: noqa: PLC0415 (each method imports what it needs, so that `trainway status` starts quickly)

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from trainway.client import commands
from trainway.client.arguments import (
    Overrides,
    PathLike,
    SpecLike,
    as_json,
    command_words,
    optional_path,
    override_lines,
    path_text,
    predict_request,
)
from trainway.client.background import drive_in_background
from trainway.client.internal import internal
from trainway.client.runs import RunHandle, Runs
from trainway.core.errors import BadInput
from trainway.core.home import Home, running_servers
from trainway.core.progress import Progress, silent
from trainway.models.predictions import PredictOptions
from trainway.production.predict.request import PredictRequest
from trainway.runs.results import Predictions, RegisteredModel
from trainway.runs.run import Run

if TYPE_CHECKING:
    import pandas

    from trainway.client.attention import Attention
    from trainway.client.commands import LaunchResult, ServerInfo
    from trainway.client.datasets import Datasets
    from trainway.client.deployments import Deployments
    from trainway.client.models import Models
    from trainway.client.operations import Operations
    from trainway.client.prediction import Inputs, Prediction
    from trainway.client.schedules import Schedules
    from trainway.client.specs import Specs
    from trainway.client.targets import Targets
    from trainway.maintenance.clean import CleaningReport
    from trainway.maintenance.delete.plan import Deletion
    from trainway.pipeline.preview import Preview
    from trainway.production.audit import Audit
    from trainway.production.drift import Drift
    from trainway.production.export import Export
    from trainway.production.predict.outputs import Rows
    from trainway.recipes.common.suggestion import Suggestion
    from trainway.runs.results import Scaling
    from trainway.spec.schema import JsonSchema
    from trainway.studies.preview import StudyPreview
    from trainway.targets.azure.convert import Conversion
    from trainway.targets.checks import Finding
    from trainway.targets.cluster.adhoc_jobs import Submission

Driver = Callable[[Run], "subprocess.Popen[bytes] | None"]


class Client:
    """Every command of Trainway, on one home.

    Args:
        home: Where runs, data and models are kept. Default: `TRAINWAY_HOME`, or `~/.trainway`.
        quiet: Whether waiting for a run prints nothing.
        driver: Takes a stored run through its flow. The default starts a process for that, so the
            run outlives the caller, and the caller's modules, signals and event loop are left alone.
    """

    def __init__(
        self,
        home: PathLike | None = None,
        *,
        quiet: bool = False,
        driver: Driver = drive_in_background,
    ) -> None:
        self.home = Home.open(Path(home) if home else None)
        self._quiet, self._driver = quiet, driver
        self.runs = Runs(self.home, quiet)

    @cached_property
    def models(self) -> Models:
        """The model registry."""
        from trainway.client.models import Models

        return Models(self.home)

    @cached_property
    def data(self) -> Datasets:
        """The home's datasets and their versions."""
        from trainway.client.datasets import Datasets

        return Datasets(self.home)

    @cached_property
    def schedules(self) -> Schedules:
        """The schedules for retraining."""
        from trainway.client.schedules import Schedules

        return Schedules(self.home)

    @cached_property
    def deployments(self) -> Deployments:
        """Runs that Prefect's worker drives."""
        from trainway.client.deployments import Deployments

        return Deployments(self.home, self._quiet)

    @cached_property
    def specs(self) -> Specs:
        """Presets, examples and suggested specs."""
        from trainway.client.specs import Specs

        return Specs(self.home)

    @cached_property
    def targets(self) -> Targets:
        """The places where runs can go."""
        from trainway.client.targets import Targets

        return Targets(self.home)

    @cached_property
    def operations(self) -> Operations:
        """Long work in the background, for the web app."""
        from trainway.client.operations import Operations

        return Operations(self.home)

    @cached_property
    def attention(self) -> Attention:
        """What needs a person, for the web app."""
        from trainway.client.attention import Attention

        return Attention(self.home)

    def servers(self) -> dict[str, str]:
        """Return the addresses of `web`, `prefect` and `mlflow`, while `trainway up` serves this home."""
        return running_servers(self.home)

    def init(
        self,
        source: PathLike = ".",
        output: PathLike | None = None,
        answers: Mapping[str, str] | None = None,
        *,
        overrides: Overrides | None = None,
        progress: Progress = silent,
    ) -> Suggestion:
        """Look at data or a training script, and write a short spec that runs on this machine.

        Args:
            source: A folder or a file of images, a table, texts or chats; or a script.
            output: The spec's file. Default: one in the working folder, named after the source.
            answers: By a guess's `key`, what to take in its place, like `{"label": "price"}`.
            overrides: Settings of `data`, such as the answer to a `Question`.
            progress: Is called with a label, the work done and the total.

        Raises:
            BadInput: If the file exists, or the source holds none of those.
            Question: If the data can be read in several ways. Nothing is written then.
        """
        from trainway.recipes.suggest import write

        file = Path(self.specs.from_file(output or "spec.yaml"))
        suggestion = self.specs.suggest(
            source, answers, file.parent, overrides=overrides, progress=progress
        )
        return write(suggestion, file if output else file.with_name(f"{suggestion.name}.yaml"))

    def train(
        self,
        spec: SpecLike,
        overrides: Overrides | None = None,
        target: PathLike | None = None,
        wait: bool = True,
        *,
        name: str | None = None,
        tags: Mapping[str, object] | None = None,
        note: str | None = None,
    ) -> RunHandle:
        """Train, evaluate and register a model. Inside a Prefect flow, the run is a subflow.

        Args:
            spec: A preset's name, a spec file, or a spec as a dict.
            overrides: Settings by dotted key, like `{"train.epochs": 3}`, or `KEY=VALUE` lines.
            target: A target profile's name or file. Default: the spec's.
            wait: Whether to return only once the run has ended. Ctrl-C then cancels it.
            name: What the run is called in lists. Default: the spec's name.
            tags: For the run and its model, besides the spec's.
            note: Any text.

        Raises:
            BadInput: Before anything is spent, if the spec, its data or its target would fail.
            RunFailed: If it was waited for, and failed.
            RunCancelled: If it was waited for, and someone else cancelled it.
        """
        return self._start(self._open_run("train", spec, overrides, target, name, tags, note), wait)

    def retrain(
        self,
        spec: SpecLike,
        overrides: Overrides | None = None,
        target: PathLike | None = None,
        wait: bool = True,
    ) -> RunHandle:
        """Train as `train` does, unless data, spec, code and environment are the last successful run's.

        The arguments and errors are those of `train`.

        Returns:
            The run, whose status is `skipped` if nothing has changed.
        """
        from trainway.runs.webhooks import report_refusal

        with report_refusal(self._spec_file(spec), override_lines(overrides)):
            run = self._open_run("retrain", spec, overrides, target)
        return self._start(run, wait)

    def sweep(
        self,
        spec: SpecLike,
        overrides: Overrides | None = None,
        target: PathLike | None = None,
        wait: bool = True,
        *,
        name: str | None = None,
        tags: Mapping[str, object] | None = None,
        note: str | None = None,
    ) -> RunHandle:
        """Run trials over the spec's `sweep.space`, and evaluate and register the best.

        The arguments and errors are those of `train`.

        Returns:
            The sweep's run, whose `record.trials` lists the trials.
        """
        return self._start(self._open_run("sweep", spec, overrides, target, name, tags, note), wait)

    def scale(
        self,
        spec: SpecLike,
        overrides: Overrides | None = None,
        target: PathLike | None = None,
        wait: bool = True,
    ) -> RunHandle:
        """Time a short trial at each of `scale.ranks` or `scale.nodes`.

        The arguments and errors are those of `train`.

        Returns:
            The study's run, whose `record.scale` is the report.
        """
        return self._start(self._open_run("scale", spec, overrides, target), wait)

    @staticmethod
    def scale_from_times(seconds: Mapping[int, float], unit: str = "nodes") -> Scaling:
        """Build a scaling study's report from times that were measured elsewhere.

        Args:
            seconds: The time that each size took, like `{2: 71, 4: 53}`.
            unit: What the sizes count: `nodes` or `ranks`.

        Raises:
            BadInput: If there are fewer than two sizes, or a time is not above zero.
        """
        from trainway.studies import scaling_advice

        return scaling_advice.of_times(seconds, unit)

    def resume(
        self, run: RunHandle | str, overrides: Overrides | None = None, wait: bool = True
    ) -> RunHandle:
        """Take a run up from its checkpoint, or extend a finished one with a longer `train.epochs`.

        Args:
            run: The run, or its id.
            overrides: Settings to change. The stages that follow from them are run again.
            wait: As for `train`.

        Raises:
            BadInput: If the run cannot go on, or a setting cannot change.
        """
        from trainway.pipeline.resume import prepare_to_resume

        found = self.runs.get(run if isinstance(run, str) else run.id).run
        prepare_to_resume(found, override_lines(overrides))
        return self._start(found, wait)

    def reproduce(
        self, run: RunHandle | str, wait: bool = True, *, current_packages: bool = False
    ) -> RunHandle:
        """Train again from a run's stored spec, data, code and environment, and compare the weights.

        The new run's `record.reproduction` has the verdict. It registers no model.

        Args:
            run: A run that has trained to its end. Of a sweep, the best trial is repeated.
            wait: As for `train`.
            current_packages: Use the packages that are installed now, even where the run had others.

        Raises:
            BadInput: If the run's data or code is no longer in the home.
        """
        from trainway.pipeline.reproduce import open_reproduction

        original = self.runs.get(run if isinstance(run, str) else run.id).run.id
        return self._start(open_reproduction(self.home, original, None, current_packages), wait)

    def delete(
        self,
        kind: str,
        name: str,
        *,
        dry_run: bool = False,
        leave_target: bool = False,
        owner: str | Sequence[str] = (),
    ) -> Deletion:
        """Remove something from the home, MLflow, Prefect and its target, and return what went.

        Args:
            kind: `run`, `model` or `dataset`.
            name: A run's id; `NAME/3` or `NAME:3` for a version; or `NAME` for all versions.
            dry_run: Only list what would go. The result's `carry_out()` then deletes it.
            leave_target: Do not ask the target, as when that no longer exists.
            owner: To delete a colleague's model, their name.

        Raises:
            BadInput: For a live run, a champion, whatever a kept model was made from, a run of
                another home, and a colleague's model without their name.
        """
        from trainway.maintenance.delete.kinds import plan_deletion

        if kind == "run":
            name = self.runs.get(name).run.id  # which refuses a read-only one
        deletion = plan_deletion(self.home, kind, name, leave_target, owner)
        if not dry_run:
            deletion.carry_out()
        return deletion

    def preview_study(
        self,
        flow: str,
        spec: SpecLike,
        overrides: Overrides | None = None,
        target: PathLike | None = None,
    ) -> StudyPreview:
        """Check a spec for a sweep or a scaling study, and return the trials that it would start.

        `flow` is `sweep` or `scale`. The other arguments are those of `train`.
        """
        from trainway.studies.preview import preview_study

        lines = override_lines(overrides)
        return preview_study(self.home, flow, self._spec_file(spec), optional_path(target), lines)

    def preview(
        self,
        spec: SpecLike,
        overrides: Overrides | None = None,
        target: PathLike | None = None,
        output: PathLike | None = None,
    ) -> Preview:
        """Check the spec, and return what `train` would submit. No data is read.

        With an `output` folder, the data is packed and the job's files are written there.
        """
        from trainway.pipeline.preview import preview

        into = Path(output).absolute() if output else None
        return preview(
            self.home, self._spec_file(spec), optional_path(target), override_lines(overrides), into
        )

    def evaluate(
        self,
        model: RegisteredModel | str,
        source: PathLike,
        overrides: Overrides | None = None,
        target: PathLike | None = None,
        wait: bool = True,
    ) -> RunHandle:
        """Score a registered model on labelled data, in a run of its own.

        Args:
            model: `NAME@champion`, `NAME/3`, or a run's `model`.
            source: The data, as a spec's `data.source`.
            overrides: Settings by dotted key, such as `gate.min`.
            target: A target profile's name or file. Default: this machine.
            wait: As for `train`.

        Returns:
            The run, whose `metrics` are the scores.

        Raises:
            BadInput: If the model or the source is unknown.
            RunFailed: If it was waited for, and failed.
        """
        from trainway.production.model_runs import open_evaluation

        run = open_evaluation(
            self.home,
            str(model),
            os.fspath(source),
            optional_path(target),
            override_lines(overrides),
        )
        return self._start(run, wait)

    def evaluate_each(
        self,
        model: RegisteredModel | str,
        sources: Sequence[PathLike],
        overrides: Overrides | None = None,
        target: PathLike | None = None,
        wait: bool = True,
    ) -> list[RunHandle]:
        """Score one version on several datasets, and return a run for each, in order.

        All are checked before the first starts, and none starts after one has been cancelled.
        The arguments and errors are those of `evaluate`.
        """
        from trainway.production.model_runs import draft_evaluation

        if isinstance(sources, str | os.PathLike):
            sources = [sources]
        pinned, where, lines = str(model), optional_path(target), override_lines(overrides)
        for source in sources:
            draft = draft_evaluation(self.home, pinned, os.fspath(source), where, lines, "RUN")
            pinned = draft.request["model"]
        runs: list[RunHandle] = []
        for source in sources:
            runs.append(self.evaluate(pinned, source, overrides, target, wait))
            if runs[-1].status == "cancelled":
                break
        return runs

    def predict(
        self,
        model: RegisteredModel | str,
        inputs: Inputs,
        *,
        output: PathLike | None = None,
        probabilities: bool = False,
        embeddings: bool = False,
        new_tokens: int | None = None,
        threshold: float | None = None,
        output_format: str | None = None,
        overrides: Overrides | None = None,
        target: PathLike | None = None,
        format: str | None = None,
    ) -> pandas.DataFrame:
        """Predict with a registered model, and return a row for each input, in order.

        Args:
            model: `NAME@champion`, `NAME/3`, or a run's `model`.
            inputs: One or several files, folders, tables, URLs, dataset versions or texts. Or a
                DataFrame, whose index the result then has.
            output: Also write a .parquet, .csv, .json or .jsonl file.
            probabilities: Add a column with each class's probability, by name.
            embeddings: Give the model's features, and not its answers.
            new_tokens: How many a language model generates.
            threshold: The least score of a detector's boxes. Default: the model's own.
            output_format: Write `output` as a detector's `coco` results, or as a folder of a
                segmenter's `masks`, or of either's `overlays`.
            overrides: Settings by dotted key.
            target: Predict there, in a run of its own. Default: on this machine, without a run.
            format: Use the stored export of that format, such as `onnx-int8`.

        Returns:
            The columns `input`, and `label` and `probability`, `labels`, `boxes`, `mask`, `text` or `embedding`.
            An input that cannot be read has an `error` instead, however many do. `unknown` lists a
            row's columns whose category the model never saw, and `truncated` marks a text that was cut.

        Raises:
            BadInput: If the model is unknown, or no input can be read.
        """
        from trainway.client.prediction import name_inputs, to_frame

        if format and target:
            raise BadInput(
                "An export predicts only on this machine.",
                "Leave out one of the two.",
                code="predict.export_on_target",
            )
        options = PredictOptions(
            embeddings=embeddings,
            new_tokens=new_tokens,
            probabilities=probabilities,
            threshold=threshold,
        )
        with name_inputs(self.home, str(model), inputs) as names:
            request = predict_request(model, names, options, output, overrides, output_format)
            with self.prediction(request, target=target, format=format) as prediction:
                return to_frame(prediction.rows, inputs)

    @internal
    def prediction(
        self,
        request: PredictRequest,
        *,
        target: PathLike | None = None,
        as_run: bool = False,
        wait: bool = True,
        format: str | None = None,
        display: AbstractContextManager[Progress] | None = None,
    ) -> AbstractContextManager[Prediction]:
        """Predict for a `with` block: in a run if there is a `target` or `as_run`, or else here."""
        from trainway.client.prediction import predict_here_or_as_run

        start = partial(self._start_prediction, request, target, wait) if target or as_run else None
        return predict_here_or_as_run(
            self.home, request, start, format, display or nullcontext(silent)
        )

    def predicted(
        self,
        model: RegisteredModel | str,
        inputs: PathLike | Sequence[PathLike],
        *,
        output: PathLike | None = None,
        probabilities: bool = False,
        embeddings: bool = False,
        new_tokens: int | None = None,
        threshold: float | None = None,
        output_format: str | None = None,
        overrides: Overrides | None = None,
        progress: Progress = silent,
        format: str | None = None,
    ) -> AbstractContextManager[tuple[Rows, Predictions]]:
        """Predict as `predict` does, for more rows than fit in memory.

        Within the `with` block, the first value is a function that iterates over the rows.
        """
        from trainway.production.predict.local import predict_locally

        options = PredictOptions(
            embeddings=embeddings,
            new_tokens=new_tokens,
            probabilities=probabilities,
            threshold=threshold,
        )
        request = predict_request(model, inputs, options, output, overrides, output_format)
        return predict_locally(self.home, request, format, progress)

    def predict_on_target(
        self,
        model: RegisteredModel | str,
        inputs: PathLike | Sequence[PathLike],
        *,
        output: PathLike | None = None,
        probabilities: bool = False,
        embeddings: bool = False,
        new_tokens: int | None = None,
        threshold: float | None = None,
        output_format: str | None = None,
        overrides: Overrides | None = None,
        target: PathLike | None = None,
        wait: bool = True,
    ) -> RunHandle:
        """Predict as `predict` does, in a run on a target.

        Returns:
            The run, whose `record.predictions` says where the rows went.
        """
        options = PredictOptions(
            embeddings=embeddings,
            new_tokens=new_tokens,
            probabilities=probabilities,
            threshold=threshold,
        )
        request = predict_request(model, inputs, options, output, overrides, output_format)
        return self._start_prediction(request, target, wait)

    def audit(
        self,
        model: RegisteredModel | str,
        dataset: PathLike | None = None,
        progress: Progress = silent,
    ) -> Audit:
        """Rank the samples that are most likely to be mislabelled.

        Args:
            model: `NAME@champion`, `NAME/3`, or a run's `model`.
            dataset: `NAME:VERSION` or a source. Default: the version that the model trained on.
            progress: Is told what is under way.

        Raises:
            BadInput: If the model is no classifier of a built-in recipe.
        """
        from trainway.production.audit import audit

        return audit(self.home, str(model), optional_path(dataset), progress)

    def export(
        self,
        model: RegisteredModel | str,
        format: str = "onnx",
        output: PathLike | None = None,
        tolerance: float = 0.01,
        progress: Progress = silent,
    ) -> Export:
        """Write a model for use elsewhere, score that, and store it with the version if it `passed`.

        Args:
            model: `NAME@champion`, `NAME/3`, or a run's `model`.
            format: `onnx`, `onnx-int8`, `docker` for the model as it is, or a plugin's.
            output: A new or empty folder. Default: one that is named after the version.
            tolerance: How much accuracy, or mean average precision, the export may lose.
            progress: Is told what is under way.

        Raises:
            BadInput: If the model cannot be exported, with the operation that is at fault.
        """
        from trainway.production.export import export

        folder = Path(output) if output else None
        return export(self.home, str(model), format, folder, tolerance, progress)

    def drift(
        self,
        model: RegisteredModel | str,
        inputs: Inputs,
        *,
        reference: Inputs | None = None,
        ignore: Sequence[str] = (),
        min_shift: float = 0.1,
        figure: PathLike | None = None,
        overrides: Overrides | None = None,
        progress: Progress = silent,
    ) -> Drift:
        """Compare inputs, as `predict` takes them, with those that the model was evaluated on.

        Args:
            model: `NAME@champion`, `NAME/3`, or a run's `model`.
            inputs: The new ones.
            reference: Other inputs to compare with, in place of the model's stored reference.
            ignore: Columns to leave out.
            min_shift: A smaller shift is no drift, however sure it is.
            figure: Where to draw the largest shifts. Default: in the home.
            overrides: Settings by dotted key, such as `data.encoding`.
            progress: Is told what is under way.

        Raises:
            BadInput: If the inputs cannot be read, or the model has no reference.
        """
        from trainway.client.prediction import name_inputs
        from trainway.production.drift import drift

        lines = override_lines(overrides)
        named = partial(name_inputs, self.home, str(model))
        with (
            named(inputs) as names,
            nullcontext(()) if reference is None else named(reference) as usual,
        ):
            return drift(
                self.home,
                str(model),
                names,
                reference=usual,
                ignore=[ignore] if isinstance(ignore, str) else ignore,
                min_shift=min_shift,
                figure=Path(figure) if figure else None,
                overrides=lines,
                progress=progress,
            )

    def serve(
        self,
        model: RegisteredModel | PathLike,
        host: str | None = None,
        port: int = 0,
        format: str | None = None,
        log_inputs: PathLike | None = None,
        workers: int | None = None,
        timeout: int | None = None,
    ) -> AbstractContextManager[ServerInfo]:
        """Serve a model over HTTP for a `with` block, which gets its `url`, `model` and `version`.

        Args:
            model: `NAME@champion`, `NAME/3`, a run's `model`, or the folder of an exported
                Dockerfile.
            host: Where to listen. Any other than loopback needs `TRAINWAY_TOKEN`.
            port: The port. 0 takes a free one.
            format: Serve the stored export of that format, such as `onnx-int8`.
            log_inputs: A folder in which to keep the latest inputs, for `drift`.
            workers: How many processes each hold the model. Default: 1.
            timeout: The seconds that a batch may take. Default: 60.

        Raises:
            TrainwayError: If the server does not start.
        """
        flags = {"--host": host, "--port": port, "--format": format, "--workers": workers}
        flags |= {"--log-inputs": optional_path(log_inputs), "--timeout": timeout}
        return commands.run_command(self.home, "serve", flags, ["--", str(model)])

    def clean(
        self, keep: str = "30d", dry_run: bool = False, datasets: bool | Sequence[str] = False
    ) -> CleaningReport:
        """Free old checkpoints, caches and unused dataset versions, and return what went.

        Args:
            keep: How long an ended run stays resumable, and a dataset version stays, like `7d`.
            dry_run: Only list what would go.
            datasets: The unused versions to remove, as `NAME:3`, or true for all. By default they
                stay, since one may be the only copy.

        Raises:
            BadInput: If `keep` is not a time.
        """
        from trainway.maintenance.clean import Cleaner, seconds_to_keep

        return Cleaner(self.home, seconds_to_keep(keep), dry_run, datasets).run()

    def doctor(self, target: PathLike | None = None) -> Iterator[tuple[str, Finding]]:
        """Check this machine or a target, yielding each check's name and finding in turn."""
        from trainway.maintenance import doctor

        return doctor.examine(doctor.checks_for(self.home, optional_path(target)))

    def doctor_report(
        self, findings: Mapping[str, Finding], file: PathLike, target: PathLike | None = None
    ) -> Path:
        """Write `doctor`'s findings, with the profile, versions and job logs, into one redacted file."""
        from trainway.maintenance.site_report import write_report

        return write_report(self.home, optional_path(target), findings, Path(file))

    @staticmethod
    def schema(profile: bool = False) -> JsonSchema:
        """Return the JSON Schema of a spec, or of a target profile."""
        from trainway.spec.model import Spec
        from trainway.spec.schema import json_schema
        from trainway.targets.kinds import any_profile

        return json_schema(any_profile() if profile else Spec)

    @staticmethod
    def convert(job: PathLike, base: PathLike = ".") -> Conversion:
        """Turn an Azure ML command job's YAML into a `spec` with paths from `base`, and `notes`."""
        from trainway.targets.azure.convert import Conversion

        return Conversion(Path(job), Path(base))

    @staticmethod
    def submit(
        command: str | Sequence[str] = (),
        *,
        script: PathLike | None = None,
        nodes: int | None = None,
        ppn: int | None = None,
        cpus: int | None = None,
        gpus: int | None = None,
        time: str | None = None,
        queue: str | None = None,
        account: str | None = None,
        array: str | None = None,
        name: str | None = None,
        env: PathLike | None = None,
        scheduler: str | None = None,
        dry_run: bool = False,
    ) -> Submission:
        """Queue a `command` or a job `script` on this login node, as `trainway submit` does.

        The other arguments are that command's flags.

        Returns:
            The job's `script`, and its `job_id` unless it is a `dry_run`.
        """
        from trainway.targets.cluster import adhoc_jobs

        request = adhoc_jobs.request_from(
            name,
            account,
            queue,
            time,
            array,
            nodes=nodes,
            tasks_per_node=ppn,
            cpus_per_task=cpus,
            gpus_per_node=gpus,
        )
        return adhoc_jobs.submit_script_or_command(
            optional_path(script),
            command_words(command),
            request,
            optional_path(env),
            scheduler,
            dry_run,
        )

    def launch(
        self,
        command: str | Sequence[str],
        processes: int | None = None,
        ppn: int | None = None,
        launcher: str | None = None,
    ) -> LaunchResult:
        """Run a command on several ranks, here and now.

        Args:
            command: What each rank runs, as a string or as words.
            processes: How many in all. Default: one for each device.
            ppn: How many on each node.
            launcher: `torchrun`, `accelerate`, `mpiexec` or `srun`. Default: by where this runs.

        Returns:
            The `exit_status`, and the `error` of the rank that failed first.
        """
        flags = {"-n": processes, "--ppn": ppn, "--launcher": launcher}
        with commands.run_command(
            self.home, "launch", flags, ["--", *command_words(command)]
        ) as outcome:
            return outcome

    def up(
        self,
        host: str | None = None,
        web_port: int | None = None,
        prefect_port: int | None = None,
        mlflow_port: int | None = None,
    ) -> AbstractContextManager[dict[str, str]]:
        """Serve the web app, Prefect, a worker and MLflow for a `with` block, which gets their URLs."""
        ports = {
            "--web-port": web_port,
            "--prefect-port": prefect_port,
            "--mlflow-port": mlflow_port,
        }
        return commands.run_command(self.home, "up", {"--host": host, **ports})

    def _start_prediction(
        self, request: PredictRequest, target: PathLike | None, wait: bool
    ) -> RunHandle:
        from trainway.production.model_runs import open_prediction

        return self._start(open_prediction(self.home, request, optional_path(target)), wait)

    def _spec_file(self, spec: SpecLike) -> str:
        if not isinstance(spec, Mapping):
            return path_text(spec, "A spec", "a preset's name, a file or a dict")
        from trainway.client.drafts import store_uploaded_spec

        return store_uploaded_spec(
            self.home, f"{spec.get('name', 'model')}.json", as_json(spec).encode()
        )

    def _open_run(
        self,
        flow: str,
        spec: SpecLike,
        overrides: Overrides | None,
        target: PathLike | None,
        name: str | None = None,
        tags: Mapping[str, object] | None = None,
        note: str | None = None,
    ) -> Run:
        from trainway.pipeline.start import open_run
        from trainway.runs.annotations import Annotations

        annotations, lines = Annotations(name, tags or {}, note), override_lines(overrides)
        run = open_run(self.home, self._spec_file(spec), optional_path(target), lines, flow=flow)
        if name or tags or note:
            annotations.apply_to(run)
        return run

    def _start(self, run: Run, wait: bool) -> RunHandle:
        """Hand a stored run to the driver, and perhaps wait for it. Ctrl-C then cancels it."""
        handle = RunHandle(run, self._quiet, self._driver(run))
        try:
            return handle.wait() if wait else handle
        except KeyboardInterrupt:
            handle.cancel()
            raise


def train(
    spec: SpecLike,
    overrides: Overrides | None = None,
    target: PathLike | None = None,
    wait: bool = True,
    *,
    name: str | None = None,
    tags: Mapping[str, object] | None = None,
    note: str | None = None,
) -> RunHandle:
    """Train, evaluate and register a model in the default home. `Client.train` has the arguments."""
    return Client().train(spec, overrides, target, wait, name=name, tags=tags, note=note)


def predict(
    model: RegisteredModel | str,
    inputs: Inputs,
    *,
    output: PathLike | None = None,
    probabilities: bool = False,
    embeddings: bool = False,
    new_tokens: int | None = None,
    threshold: float | None = None,
    output_format: str | None = None,
    overrides: Overrides | None = None,
    target: PathLike | None = None,
    format: str | None = None,
) -> pandas.DataFrame:
    """Predict with a registered model of the default home. `Client.predict` has the arguments."""
    return Client().predict(
        model,
        inputs,
        output=output,
        probabilities=probabilities,
        embeddings=embeddings,
        new_tokens=new_tokens,
        threshold=threshold,
        output_format=output_format,
        overrides=overrides,
        target=target,
        format=format,
    )
