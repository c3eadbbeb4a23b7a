"""The driver of the recipe `language`."""

import json
import math
import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.extras import install_command
from trainway.core.files import read_json, read_json_or
from trainway.core.home import Home
from trainway.data.report.findings import Findings
from trainway.data.sources.listing import fingerprint, list_files
from trainway.data.store.versions import Version
from trainway.evaluation.problems import Problem
from trainway.evaluation.rows import Row, Scores
from trainway.models import packages
from trainway.models.config import ModelConfig, read_config
from trainway.recipes.base import Champion, HeldOut, Scored
from trainway.recipes.common import builtin, data_access, plugins, supervised
from trainway.recipes.common.loop import LOOP_SETTINGS, LoopDriver, LoopObjective
from trainway.recipes.common.references import download_parent
from trainway.recipes.common.suggestion import Draft, FoundData
from trainway.recipes.language import chats
from trainway.recipes.language.data_kind import KIND
from trainway.recipes.language.inputs import TextReader
from trainway.recipes.language.next_token import MAX_EXPONENT, NextToken
from trainway.recipes.language.suggest import draft_for
from trainway.runs.record import Trial
from trainway.runs.run import Run
from trainway.spec.fields import OFF
from trainway.spec.issues import ValidationIssue
from trainway.spec.load import get
from trainway.spec.migrations import Tree, in_first_spelling
from trainway.spec.model import Spec
from trainway.spec.references import is_model
from trainway.targets.base import Target

CHAT_SETTINGS = ("data.prompt", "data.completion")


class LanguageObjective(LoopObjective):
    """The loop's objective, with a caveat for trials whose tokenizers differ."""

    def caveat(self, spec: Spec, best: Trial) -> str | None:
        if not _classifies(spec) and {"model.name", "model.tokenizer"} & set(best.params):
            return "Trials are ranked by a score for each token, which compares only models that share a tokenizer."
        return None


class LanguageDriver(LoopDriver):
    """The driver that trains and scores language models and text classifiers."""

    data_kind = KIND
    libraries = (
        *LoopDriver.libraries,
        "transformers.modeling_utils",
        "transformers.models.auto.tokenization_auto",
    )
    samples_per_device = 1  # Transformers have no batch norm.
    settings = (
        *("data.missing", "data.read_as"),
        *("data.label", "data.text", "data.splits", "data.val_fraction", "data.group", "data.id"),
        *("data.encoding", "data.multi_label", "model.name", "model.pretrained", "model.code"),
        *("model.weights", "model.args", "model.tokenizer", "model.score_initial", "model.lora"),
        *("train.sequence_length", "train.activation_checkpointing", "train.group_by_length"),
        *CHAT_SETTINGS,
        *supervised.CLASSIFIER_SETTINGS,
        *LOOP_SETTINGS,
    )
    input_reader = TextReader
    keeps_drift_reference = is_auditable = True
    objective = LanguageObjective
    main_settings = ("data.label", *LoopDriver.main_settings)

    def defaults(self, tree: Tree, folder: Path) -> Tree:
        defaults: Tree = {"model.name": "openai-community/gpt2", "model.pretrained": True}
        defaults |= {"train.epochs": 3, "train.lr": 5e-5, "train.schedule": "cosine"}
        if not get(tree, "train.batch_size_per_process"):
            defaults["train.batch_size"] = 8
        if not get(tree, "data.label"):
            defaults["gate.metric"] = "perplexity"
        if str(get(tree, "model.lora")).lower() not in ("none", *OFF):
            defaults["train.lr"] = 2e-4  # Adapters start from nothing.
        return defaults | supervised.classifier_defaults(tree)

    def requirements(self, spec: Spec, home: Home, target: Target) -> tuple[str, ...]:
        needs = ["torch", "transformers", *builtin.NEEDS]
        if spec.model.lora:
            needs.append("peft")
        return *needs, *plugins.requirements(spec, home)

    def validated_metrics(self, spec: Spec) -> list[str]:
        return supervised.validated_metrics(spec)

    def validate(self, spec: Spec, home: Home) -> Iterator[ValidationIssue]:
        if not spec.environment.is_custom and not find_spec("transformers"):
            yield ValidationIssue(
                "recipe", "language", f"this needs transformers. {install_command('language')}"
            )
        if spec.model.weights and not is_model(spec.model.weights):
            problem = "give NAME@champion or NAME/3. A Hugging Face folder goes in model.name."
            yield ValidationIssue("model.weights", spec.model.weights, problem)
        if spec.model.lora:
            yield from _lora_issues(spec)
        if _classifies(spec):
            yield from supervised.classifier_issues(spec)
        else:
            yield from (*builtin.issues(spec, NextToken.metrics), *plugins.issues(spec))
        yield from self.stopping_issues(spec)

    def idle_settings(self, spec: Spec) -> tuple[str, ...]:
        return CHAT_SETTINGS if _classifies(spec) else supervised.CLASSIFIER_SETTINGS

    def prepare(self, run: Run, dataset: Version | None) -> dict[str, Path]:
        assert dataset
        spec = run.spec
        if bool(dataset.classes) != _classifies(spec):
            have = "has labels: set" if dataset.classes else "has no labels: unset"
            raise BadInput(
                f"{dataset.name}:{dataset.version} {have} data.label.",
                code="label.setting_mismatch",
            )
        inputs = self.code_input(run)
        if dataset.classes:
            supervised.prepare(run, dataset, inputs.get("code"))
        else:
            plugins.try_out(run, NextToken(), inputs.get("code"))
        request: dict[str, object] = {
            "classes": dataset.classes,
            "length": spec.train.sequence_length,
        }
        settings, inherited = spec.model, {}
        parent, needs_new_head = download_parent(run, dataset.classes)
        if parent:
            settings = settings.model_copy(update=self.warm_start(parent.package))
            inherited = {"new_head": needs_new_head, "architecture": spec.model.name}
        folders = [
            Path(name)
            for name in (settings.name, settings.tokenizer)
            if name and os.path.isabs(name)
        ]
        local = [fingerprint(list_files(folder, Findings())) for folder in folders]
        model = {
            **inherited,
            "step": "start",
            "settings": in_first_spelling(settings.model_dump(mode="json"), "model."),
            "seed": spec.train.seed,
        }
        if task := dataset.report.get("task"):
            model["task"] = task
        if about := {
            k: v for k, v in dataset.report.items() if k in ("chat_parts", "learns_calls")
        }:
            model["about_chats"] = about
        start = builtin.prepare_folder(
            run, "training.language.prepare", request | model, "Fetching the model", local
        )
        packed = data_access.pack(run, KIND, builtin.training_splits(spec, dataset))
        request |= {"step": "tokens", "length": read_config(start)["sequence_length"]}
        if data_access.is_on_target(run):
            request |= {"start": start, "texts": packed}
            tokens = builtin.prepare_folder_on_target(
                run, "training.language.prepare", request, "Tokenizing"
            )
        else:
            request |= {"start": str(start), "texts": str(packed)}
            tokens = builtin.prepare_folder(run, "training.language.prepare", request, "Tokenizing")
        if task == chats.TASK:
            _log_chat_truncation(run, start, tokens)
        return inputs | {"start": start, "train": tokens}

    def evaluate(
        self, run: Run, held_out: HeldOut | None, champion: Champion | None, report: Path
    ) -> Scored:
        assert held_out
        others = {}
        if run.spec.model.score_initial and held_out.is_reported:
            others["initial"] = run.home / run.read().inputs["start"]
        data = data_access.pack_held_out(run, held_out, self.data_kind)
        problem: Problem = NextToken()
        if held_out.dataset.classes:
            scores, problem = supervised.evaluate(run, held_out, data, champion, report, others)
        else:
            scored = builtin.score(
                run,
                held_out,
                data,
                None,
                others | builtin.comparable_champion(champion, []),
                report,
            )
            scores = _score_tokens(run, scored, held_out.split)
        challenger = scores["challenger"] | read_json_or(report / "explanation.json", {})
        (report / "explanation.json").unlink(missing_ok=True)
        if initial := scores.get("initial"):
            challenger[f"initial_{run.spec.gate.metric}"] = initial.get(run.spec.gate.metric)
        return Scored(challenger, scores.get("champion"), problem)

    def problem_of(self, run: Run) -> Problem:
        return supervised.evaluated_problem(run) if _classifies(run.spec) else NextToken()

    def suggest_for_data(self, found: FoundData) -> Draft | None:
        return draft_for(found) if found.kind.samples_are_rows else None

    def signature(self, run: Run) -> tuple[packages.Columns, packages.Columns]:
        dataset = data_access.dataset_of(run)
        return {"text": "string"}, builtin.outputs_of(dataset) if dataset.classes else {
            "text": "string"
        }

    def is_exportable(self, config: ModelConfig) -> bool:
        return bool(config["classes"])

    def warm_start(self, package: Path) -> Tree:
        return {"name": str(package), "pretrained": True}


def _classifies(spec: Spec) -> bool:
    return bool(spec.data and spec.data.has_labels)


def _lora_issues(spec: Spec) -> Iterator[ValidationIssue]:
    if not spec.environment.is_custom and not find_spec("peft"):
        yield ValidationIssue("model.lora", True, f"this needs peft. {install_command('language')}")
    if spec.model.freeze_backbone:
        problem = "model.lora already freezes all but the adapters and the head."
        yield ValidationIssue("model.freeze_backbone", True, problem)
    if spec.train.strategy == "fsdp-tp":
        problem = "adapters cannot be split among ranks. With model.lora, use ddp, fsdp or hsdp."
        yield ValidationIssue("train.strategy", "fsdp-tp", problem)


def _log_chat_truncation(run: Run, start: Path, tokens: Path) -> None:
    config = read_config(start)
    if config["lacks_template"]:
        run.log.warning(f"{config['name']} has no chat template, so each message is given a line.")
    if tokens.exists():
        counts = read_json(tokens / "truncation.json")
    else:
        storage, name = run.target.storage, tokens.relative_to(run.home.root).as_posix()
        counts = json.loads(storage.read(storage.path(f"{name}/truncation.json")))
    text = "{cut:,} of {examples:,} training examples are truncated".format(**counts)
    text += f" at {config['sequence_length']:,} tokens."
    if counts["lost"]:
        text += f" Of those, {counts['lost']:,} have no answer left, and are left out."
    (run.log.warning if counts["cut"] else run.log.info)(text)


def _score_tokens(run: Run, scored: dict[str, list[Row]], split: str) -> dict[str, Scores]:
    challenger = scored["challenger"]
    if not (tokens := sum(row["tokens"] for row in challenger)):
        raise BadInput(
            f"No answer in {split} begins within the model's train.sequence_length.",
            code="chat.answers_truncated",
        )
    if cut := sum(row.get("truncated", 0) for row in challenger):
        run.log.warning(
            f"{cut:,} of {len(challenger):,} {split} examples are truncated, and scored that far."
        )
    about = {"split": split, "samples": len(challenger)}
    return {
        role: about | _perplexity(rows, tokens) | {"per_sample": rows}
        for role, rows in scored.items()
    }


def _perplexity(rows: list[Row], tokens: int) -> Scores:
    """Compute the perplexity, loss and accuracy, per token of the new model.

    A champion with another tokenizer is divided by the same count, which makes it a comparison
    of how likely each finds the whole text.
    """
    loss = math.fsum(row["summed_loss"] for row in rows) / tokens
    accuracy = sum(row["right"] for row in rows) / max(1, sum(row["tokens"] for row in rows))
    return {
        "tokens": tokens,
        "perplexity": math.exp(min(loss, MAX_EXPONENT)),
        "loss": loss,
        "accuracy": accuracy,
    }


DRIVER = LanguageDriver()
