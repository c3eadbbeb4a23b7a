"""A model version's card: its data, scores, warnings, verdict and lineage, and how to load it."""

from __future__ import annotations

import json
import tempfile
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, TypedDict, cast

from trainway.core.errors import BadInput
from trainway.core.files import read_json_or
from trainway.core.formatting import when
from trainway.core.privacy import redact
from trainway.core.tables import markdown_text, to_markdown
from trainway.data.report import report_text
from trainway.data.store.versions import Store
from trainway.models.evaluations import COLUMNS, StoredEvaluation, evaluation_rows, evaluations_of
from trainway.models.lineage import find_children, parents_of
from trainway.models.registry import Registry
from trainway.recipes.base import RecipeDriver
from trainway.recipes.registry import recipe_named
from trainway.runs.git import state as git_state
from trainway.runs.record import Record
from trainway.runs.result_tables import class_table, slice_table
from trainway.runs.results import SliceScore, scored_on
from trainway.runs.run import Run
from trainway.tracking.mlflow_store import download_artifact, explain_errors
from trainway.tracking.tag_names import (
    CODE_DIGEST_TAG,
    DATASET_DIGEST_TAG,
    DATASET_TAG,
    ENVIRONMENT_DIGEST_TAG,
    EVIDENCE_TAG,
    LOADER_TAG,
    METRICS_TAG,
    PROMOTIONS_TAG,
    RECIPE_TAG,
    RUN_ID_TAG,
    STARTED_FROM_TAG,
    USED_DATASETS_TAG,
    USER_TAG,
    WEIGHTS_SHA256_TAG,
)

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

NEVER_SCORED = "This model was never scored."
LINEAGE = {
    RUN_ID_TAG: "Run",
    USER_TAG: "User",
    RECIPE_TAG: "Recipe",
    STARTED_FROM_TAG: "Started from",
    USED_DATASETS_TAG: "Further datasets",
    DATASET_DIGEST_TAG: "Data",
    CODE_DIGEST_TAG: "Code",
    ENVIRONMENT_DIGEST_TAG: "Environment",
    WEIGHTS_SHA256_TAG: "Weights",
}


class CardFacts(TypedDict, total=False):
    """The part of a card that only the run knows. It is stored with the version, for other homes."""

    data: dict[str, str]
    scored_on: str
    baseline: str | None
    per_class: dict[str, dict[str, float]]
    architecture: str | None
    slices: list[dict[str, object]]  # each a `SliceScore`
    doubts: list[str]
    warnings: list[str]


class ModelCardJson(TypedDict):
    """A `ModelCard` as `--json` prints it."""

    model: str
    is_champion: bool
    is_scored: bool
    verdict: str
    warnings: list[str]
    doubts: list[str]
    data: dict[str, str]
    scores: dict[str, float]
    scored_on: str
    baseline: str | None
    per_class: dict[str, dict[str, float]]
    slices: list[dict[str, object]]
    lineage: dict[str, str]
    loading: str
    parents: list[str]
    children: list[str]
    evaluations: list[StoredEvaluation]


@dataclass(frozen=True)
class ModelCard:
    """What someone should know before they use a version. `markdown()` gives it as a page."""

    model: str
    is_champion: bool
    is_scored: bool
    verdict: str
    warnings: list[str]
    doubts: list[str]  # those of the warnings that say that its scores may be too good
    data: dict[str, str]
    scores: dict[str, float]
    scored_on: str  # like "360 val samples"
    baseline: str | None
    per_class: dict[str, dict[str, float]]
    slices: list[SliceScore]
    lineage: dict[str, str]
    loading: str  # Python
    parents: list[str]
    children: list[str]
    evaluations: list[StoredEvaluation]  # by `trainway evaluate`

    def to_dict(self) -> ModelCardJson:
        """Return the card as `--json` prints it."""
        return cast(
            ModelCardJson, asdict(self) | {"slices": [one.model_dump() for one in self.slices]}
        )

    def evaluation_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the columns and rows of its scores on other data."""
        return COLUMNS, evaluation_rows(self.evaluations)

    def markdown(self) -> str:
        """Render the card as a Markdown page."""
        parts = [f"# {markdown_text(self.model)}", markdown_text(self.verdict)]
        if self.warnings:
            parts += ["## Warnings", "\n".join(f"- {markdown_text(one)}" for one in self.warnings)]
        if self.data:
            parts += ["## Data", to_markdown(["Fact", "Value"], self.data.items())]
        if self.scores:
            rows = ((name, f"{value:.4f}") for name, value in self.scores.items())
            parts += ["## Scores", to_markdown(["Metric", self.scored_on or "Score"], rows)]
        if self.baseline:
            parts.append(markdown_text(f"The baseline is {self.baseline}."))
        if self.per_class:
            parts += ["## Scores by class", to_markdown(*class_table(self.per_class))]
        if self.slices:
            parts += ["## Scores by slice", to_markdown(*slice_table(self.slices))]
        if self.evaluations:
            parts += ["## Scores on other data", to_markdown(*self.evaluation_table())]
        parts += ["## Lineage", to_markdown(["Part", "Name or digest"], self.lineage.items())]
        return "\n\n".join([*parts, "## Loading it", f"```python\n{self.loading}\n```"]) + "\n"


def store_card(registry: Registry, run: Run, reference: str) -> None:
    """Upload a version's card to MLflow: its facts for other homes, and a page for visitors."""
    version = registry.find(reference)
    facts, run_id = _facts_of(registry, run.read()), version.run_id or ""
    page = _card(registry, version, facts).markdown()
    with explain_errors(registry.uri):
        registry.client.log_dict(run_id, dict(facts), f"{artifact_stem(version)}.json")
        registry.client.log_text(run_id, page, f"{artifact_stem(version)}.md")


def refresh_card(registry: Registry, reference: str) -> None:
    """Upload a version's page again, after something has been added to the version."""
    version, page = registry.find(reference), card_of(registry, reference).markdown()
    with explain_errors(registry.uri):
        registry.client.log_text(version.run_id or "", page, f"{artifact_stem(version)}.md")


def artifact_stem(version: ModelVersion) -> str:
    return f"model-cards/{version.version}"


def card_of(registry: Registry, reference: str) -> ModelCard:
    """Build a version's card, with its present verdict.

    The facts come from its run if that is in this home, and otherwise from MLflow.
    """
    version = registry.find(reference)
    run = Run(registry.home, version.tags.get(RUN_ID_TAG, "none"))
    record = run.read() if run.exists() else None
    if record and record.model and str(record.model) == f"{version.name}/{version.version}":
        return _card(registry, version, _facts_of(registry, record))
    return _card(registry, version, stored_facts(registry, version))


def _facts_of(registry: Registry, record: Record) -> CardFacts:
    scores, data = record.metrics or {}, {}
    if record.dataset:
        try:
            dataset = Store(registry.home).find(str(record.dataset))
        except BadInput:  # It is damaged, and the card can do without it.
            pass
        else:
            data = {"Samples": report_text.splits_of(dataset), "Source": dataset.source}
            data["Classes"] = f"{len(dataset.classes):,}" if dataset.classes else ""
    return {
        "data": {name: value for name, value in data.items() if value},
        "scored_on": scored_on(scores).removeprefix(" on "),
        "baseline": str(record.gate.baseline) if record.gate and record.gate.baseline else None,
        "per_class": scores["per_class"] if isinstance(scores.get("per_class"), dict) else {},
        "architecture": (record.spec.get("model") or {}).get("name"),
        "slices": [one.model_dump() for one in record.slices],
        "doubts": record.all_doubts,
        "warnings": list(dict.fromkeys([*record.all_doubts, *record.warnings])),
    }


def stored_facts(registry: Registry, version: ModelVersion) -> CardFacts:
    """Download the facts that a version's run has stored for its card, if there are any."""
    client, name = registry.client, f"{artifact_stem(version)}.json"
    if not (version.run_id and RUN_ID_TAG in version.tags):
        return {}
    with explain_errors(registry.uri), tempfile.TemporaryDirectory() as scratch:
        if name not in (one.path for one in client.list_artifacts(version.run_id, "model-cards")):
            return {}
        return read_json_or(download_artifact(client, version.run_id, name, scratch), CardFacts())


def _card(registry: Registry, version: ModelVersion, facts: CardFacts) -> ModelCard:
    tags, reference = version.tags, f"{version.name}/{version.version}"
    scores = json.loads(tags.get(METRICS_TAG, "{}"))
    gate = json.loads(tags.get(EVIDENCE_TAG, "{}")).get("gate") or {"score": scores or None}
    lineage = {title: tags.get(tag, "") for tag, title in LINEAGE.items()}
    if (recipe := _recipe_of(version)) and recipe.uses("model.name"):
        lineage["Architecture"] = facts.get("architecture") or ""
    lineage |= git_state.describe_for_card(tags)
    children = find_children(registry.client, registry.uri, version.name)[reference]
    lineage |= {"Parents": ", ".join(parents_of(version)), "Children": ", ".join(children)}
    lineage["Registered"] = when(version.creation_timestamp / 1000)
    promotions = json.loads(tags.get(PROMOTIONS_TAG, "[]"))
    lineage["Promotions"] = "\n".join(f"{when(at)}: {reason}" for at, reason in promotions)
    data = {"Dataset": tags[DATASET_TAG]} if DATASET_TAG in tags else {}
    warnings = [text for text in facts.get("warnings", []) if "was never scored" not in text]
    return ModelCard(
        model=reference,
        is_champion=registry.champion(version.name) == int(version.version),
        is_scored=gate["score"] is not None,
        doubts=facts.get("doubts", []),
        verdict=registry.verdict_on(version) or "No verdict is stored.",
        warnings=[NEVER_SCORED, *warnings] if gate["score"] is None else warnings,
        data=data | facts.get("data", {}),
        scores=scores,
        scored_on=facts.get("scored_on", ""),
        baseline=facts.get("baseline"),
        per_class=facts.get("per_class", {}),
        slices=[SliceScore.model_validate(one) for one in facts.get("slices", [])],
        lineage={title: value for title, value in lineage.items() if value},
        loading=_loading_code(registry, version),
        parents=parents_of(version),
        children=children,
        evaluations=evaluations_of(version),
    )


def _recipe_of(version: ModelVersion) -> RecipeDriver | None:
    """Return the recipe that made a version, unless another tool has registered it."""
    return recipe_named(name) if (name := version.tags.get(RECIPE_TAG)) else None


def _loading_code(registry: Registry, version: ModelVersion) -> str:
    """Write the Python that loads a version, with Trainway and without it."""
    reference = f"{version.name}/{version.version}"
    is_script = bool((recipe := _recipe_of(version)) and recipe.runs_users_program)
    if is_script and not (LOADER_TAG in version.tags or _has_predictor(registry, version)):
        lines = ["# Only the script's own code can run this model. This fetches its files."]
    else:
        lines = ["import trainway", f'frame = trainway.predict("{reference}", inputs)']
        lines += ["", "# Or without Trainway:"]
    call = (
        "folder = mlflow.artifacts.download_artifacts"
        if is_script
        else "model = mlflow.pyfunc.load_model"
    )
    store = json.dumps(redact(registry.uri), ensure_ascii=False)
    lines += [
        "import mlflow",
        f"mlflow.set_tracking_uri({store})",
        f'{call}("models:/{reference}")',
    ]
    return "\n".join(lines)


def _has_predictor(registry: Registry, version: ModelVersion) -> bool:
    """Tell whether a script's model has an `inference.py`, without downloading the model."""
    run_id = version.run_id or ""
    data = (version.source or "").removeprefix(f"runs:/{run_id}/") + "/data"
    with explain_errors(registry.uri):
        return f"{data}/inference.py" in (
            one.path for one in registry.client.list_artifacts(run_id, data)
        )
