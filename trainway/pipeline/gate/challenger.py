"""Scoring a run's model beside the champion, on samples that neither has trained on."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainway.core.errors import BadInput, DamagedFile
from trainway.data.splits.identity import Samples, recognise
from trainway.data.store.versions import Version
from trainway.evaluation import paired
from trainway.evaluation.metric_names import lower_is_better
from trainway.evaluation.metrics import lead
from trainway.evaluation.rows import Scores
from trainway.models.descriptions import GateEvidence
from trainway.pipeline.gate import checks, coverage, evidence
from trainway.pipeline.gate.evidence import MAX_NAMED, score_in
from trainway.pipeline.gate.relabelled import relabelled_slice_doubts
from trainway.pipeline.gate.units import changed_unit_doubts
from trainway.pipeline.gate.unseen import UnseenSamples, are_too_few
from trainway.recipes.base import Champion, HeldOut, Scored
from trainway.recipes.common.data_access import groups_in
from trainway.recipes.registry import recipe_of
from trainway.runs.jobs import JobFailed
from trainway.runs.results import Comparison, DatasetScore, SliceScore
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.gate import Gate, as_list
from trainway.tracking.tag_names import (
    DATASET_DIGEST_TAG,
    EVIDENCE_TAG,
    METRICS_TAG,
    RECIPE_TAG,
    RUN_ID_TAG,
)

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion


class ChallengerEvaluation:
    """Scores a run's model, the challenger, and compares it with the champion. Call `score` first.

    Attributes:
        held_out: The samples that its own scores come from.
        version: The champion, if the run may replace one.
    """

    def __init__(self, run: Run, unseen: UnseenSamples, held_out: HeldOut | None) -> None:
        self.run, self.unseen, self.held_out = run, unseen, held_out
        self.version: ModelVersion | None = None
        self._champion: Champion | None = None
        self._champion_error: str | None = None  # why the champion cannot be scored
        self._common, self._is_known = held_out, True
        if "registration" in run.read().stages:
            Tracking(run).with_retries(self._find_champion)

    def _find_champion(self) -> None:
        """Download the champion, and narrow the samples to those that neither model has trained on."""
        registry, name = self.unseen.registry, self.run.spec.registered_name
        if not (number := registry.champion(name)):
            return
        self.version = version = registry.find(f"{name}/{number}")
        if version.tags.get(RECIPE_TAG) != self.run.spec.recipe:
            self._champion_error = "Another recipe made it."
            return
        try:
            folder = registry.download(version)
        except DamagedFile as damage:
            self._champion_error = damage.cause
            return
        metrics = json.loads(version.tags.get(METRICS_TAG, "{}"))
        if (judged := self._earlier_result()).get("best_case") is not None:
            metrics[judged["metric"]] = judged["best_case"]  # Its weights may be that good.
        self._champion = Champion(folder, metrics, version.tags.get(DATASET_DIGEST_TAG))
        if self.held_out:
            self._common, self._is_known = self.unseen.by_version(self.held_out, version)

    def _earlier_result(self) -> GateEvidence:
        """Return the `GateResult` of the champion's own run, as JSON."""
        assert self.version
        return json.loads(self.version.tags.get(EVIDENCE_TAG, "{}")).get("gate") or GateEvidence()

    def score(self, report: Path) -> Scored:
        """Score the run's model into the report, and both models on the samples that they share."""
        if self._common == self.held_out:
            self._pair = self._evaluate(self.held_out, self._champion, report)
            return self._pair
        assert self._common
        challenger = self._evaluate(self.held_out, None, report)
        self._pair = self._evaluate_aside(self._common)
        return challenger

    def _evaluate(
        self, held_out: HeldOut | None, champion: Champion | None, report: Path
    ) -> Scored:
        if held_out and held_out.without and not held_out.count:
            return Scored({"split": held_out.split, "samples": 0})
        recipe = recipe_of(self.run.spec)
        try:
            return recipe.evaluate(self.run, held_out, champion, report)
        except JobFailed as failure:
            if not champion:
                raise
            # A champion that no longer loads must not cost the new model its registration.
            return replace(
                recipe.evaluate(self.run, held_out, None, report), champion_error=failure.cause
            )

    def _evaluate_aside(self, held_out: HeldOut) -> Scored:
        """Score both models on these samples, without writing to the run's report."""
        with tempfile.TemporaryDirectory(dir=self.run.folder) as scratch:
            aside = replace(held_out, is_reported=False)
            return self._evaluate(aside, self._champion, Path(scratch))

    def _samples(self) -> Samples | None:
        if self.held_out and self.unseen.knows_samples:
            return self.unseen.samples(self.held_out.dataset.digest)
        return None

    def _champions_samples(self) -> Samples | None:
        with suppress(DamagedFile):  # It was registered in another home.
            if self._champion and self._champion.dataset_digest and self.unseen.knows_samples:
                return self.unseen.samples(self._champion.dataset_digest)
        return None

    def score_slices(self, gate: Gate, challenger: Scored) -> list[SliceScore]:
        """Score each slice: beside the champion if it has results, and else on all of the challenger's."""
        champion_rows = (self._pair.champion or {}).get("per_sample")
        scored, held_out = (
            (self._pair, self._common) if champion_rows else (challenger, self.held_out)
        )
        rows, problem = scored.challenger.get("per_sample") or [], scored.problem
        members = evidence.slice_members(gate, rows, self._samples(), held_out)
        return evidence.scores_by_slice(
            gate, problem, rows, champion_rows, members, groups_in(self.run, held_out)
        )

    def compare(self, gate: Gate, slices: list[SliceScore]) -> tuple[Comparison | None, list[str]]:
        """Compare with the champion, and return the doubts that hold the model back in any case."""
        if not self.version:
            return None, []
        number, challenger, champion = (
            int(self.version.version),
            self._pair.challenger,
            self._pair.champion,
        )
        lost = self._lost_classes(gate)
        doubts = list(self._lost_class_doubts(gate, lost))
        fields: dict[str, Any] = {"classes_removed": lost} if lost else {}
        score = score_in(champion or {}, gate.metric)
        if self._common and self.held_out and self._common != self.held_out:
            fields["left_out"] = self.held_out.count - self._common.count
            fields["own_score"] = score_in(challenger, gate.metric)
            if are_too_few(self._common):
                cause = (
                    f"The champion trained on {fields['left_out']:,} of the {self.held_out.count:,} "
                    f"held-out samples, which leaves {self._common.count:,} to compare on. "
                    "Hold out more that are new."
                )
                doubts += gate.doubt("few_samples", cause) if self._common.count else [cause]
                if not self._common.count:
                    return Comparison(version=number, score=None, **fields), doubts
        if champion is None or score is None:
            recorded = json.loads(self.version.tags.get(METRICS_TAG, "{}"))
            if not recorded or self._earlier_result().get("score", 0) is None:
                return Comparison(version=number, score=None, is_unscored=True, **fields), doubts
            why = (
                self._champion_error
                or self._pair.champion_error
                or f"It has no {gate.metric} on these samples."
            )
            cause = f"The champion, version {number}, cannot be compared with it. {why}"
            return Comparison(version=number, score=None, doubts=[cause], **fields), doubts
        assert self._champion
        groups = groups_in(self.run, self._common)
        # A script's predictions may spell the classes otherwise than its model does.
        classes = self._champion.classes if self.unseen.knows_samples else self._scored_classes()
        fields |= evidence.evidence(gate, self._pair.problem, challenger, champion, classes, groups)
        further = evidence.slice_doubts(slices)
        further += self._changed_data_doubts(gate)
        if further:
            fields["doubts"] = further
        if not (self.held_out or challenger.get("per_sample")):
            fields["samples_unknown"] = True
        if not self._is_known:
            fields["may_have_seen"] = True
        return Comparison(version=number, score=score, **fields), doubts

    def _changed_data_doubts(self, gate: Gate) -> Iterator[str]:
        """Yield the signs that a faulty export has made the challenger look better."""
        assert self._champion and self._pair.champion
        old, new = self._champions_samples(), self._samples()
        rows, recorded = self._pair.champion.get("per_sample"), self._champion.metrics
        if not (old and new and rows) or old.manifest.digest == new.manifest.digest:
            return
        pairs = recognise(old, new).likely
        yield from evidence.changed_data_doubts(
            gate, self._pair.problem, rows, recorded, old, new, pairs
        )
        yield from relabelled_slice_doubts(gate, old, new, pairs)
        yield from changed_unit_doubts(gate, old, new, pairs)
        yield from coverage.coverage_doubts(gate, old, new)
        if evidence.have_images_changed(old, new):
            yield from evidence.edited_image_doubts(
                gate, self._pair.problem, self._pair.challenger, self._score_on_champions_data()
            )

    def _score_on_champions_data(self) -> Scores:
        """Score the run's model on the champion's held-out samples, if this home still has them."""
        assert self._champion
        store, digest = self.unseen.store, self._champion.dataset_digest
        for version in (one for name in store.names() for one in store.versions(name)):
            if version.digest == digest and store.has_bytes_of(version.digest):
                held_out = HeldOut(version, (version.reported_split,), is_reported=False)
                with (
                    suppress(BadInput),
                    tempfile.TemporaryDirectory(dir=self.run.folder) as scratch,
                ):
                    return self._evaluate(held_out, None, Path(scratch)).challenger
        return {}

    def _scored_classes(self) -> list[str]:
        """List the classes that the champion was first scored on, if its run is in this home."""
        assert self.version
        run = Run(self.run.home, self.version.tags.get(RUN_ID_TAG, "none"))
        with suppress(DamagedFile):
            by_class = (run.read().metrics or {}).get("per_class") if run.exists() else None
            if isinstance(by_class, dict):
                return [name for name, scores in by_class.items() if scores["samples"]]
        return []

    def _lost_classes(self, gate: Gate) -> list[str]:
        """List the champion's classes that the run's model has hardly seen, or not at all."""
        if not self._champion:
            return []
        before, after = (
            self._champion.classes or [],
            list(self._pair.challenger.get("per_class") or ()),
        )
        rare: set[str] = set()
        if new := self._samples():
            after = new.manifest.classes
            if old := self._champions_samples():
                rare = set(coverage.rare_classes(old, new))
        else:
            before = self._scored_classes() or list(
                (self._pair.champion or {}).get("per_class") or ()
            )
        if not (new or after):
            return []
        kept = {name.casefold() for name in after} - rare
        kept |= {name.casefold() for name in gate.dropped_classes}
        return sorted(name for name in before if name.casefold() not in kept)

    def _lost_class_doubts(self, gate: Gate, lost: list[str]) -> Iterator[str]:
        if lost:
            more = f" and {len(lost) - MAX_NAMED} more" if len(lost) > MAX_NAMED else ""
            listed = as_list([*gate.dropped_classes, *lost][:30])
            yield (
                f"The champion knows {', '.join(lost[:MAX_NAMED])}{more}, of which this data has "
                f"few samples or none. If that is meant, set gate.dropped_classes={listed}."
            )

    def score_further(self, gate: Gate, dataset: Version, name: str) -> DatasetScore:
        """Score both models on all samples of one of `gate.datasets` that neither has trained on."""
        version = checks.open_further_test_set(self.run, dataset, name)
        held_out = self.unseen.by_run_model(HeldOut(version, tuple(version.splits) or ("test",)))[0]
        if self.version:
            held_out = self.unseen.by_version(held_out, self.version)[0]
        pair = self._evaluate_aside(held_out)
        score, champion_score = (
            score_in(scores or {}, gate.metric) for scores in (pair.challenger, pair.champion)
        )
        is_worse = (
            score is not None
            and champion_score is not None
            and lead(gate.metric, score, champion_score, gate.better) < 0
        )
        rows = (pair.champion or {}).get("per_sample"), pair.challenger.get("per_sample")
        if is_worse and gate.confidence and rows[0] and rows[1]:
            lower, groups = lower_is_better(gate.metric, gate.better), groups_in(self.run, held_out)
            test = paired.compare(
                pair.problem, rows[0], rows[1], gate.metric, lower, gate.confidence, groups
            )
            is_worse = test is None or test["shown"]
        return DatasetScore(
            dataset=Path(name).name,
            samples=pair.challenger.get("samples"),
            score=score,
            champion=champion_score,
            is_worse=is_worse,
        )
