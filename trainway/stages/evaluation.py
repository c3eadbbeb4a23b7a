"""Stage 5: the new model and the champion, scored on the same held-out samples."""

from __future__ import annotations

import time
from typing import Any

from trainway.data.store import Store
from trainway.files import write_json
from trainway.metrics import lead
from trainway.recipes.kinds import RECIPES
from trainway.registry import Registry
from trainway.runs.driver import stage
from trainway.runs.jobs import JobFailed
from trainway.runs.run import Run
from trainway.tracking import Tracking


@stage("evaluation")
def evaluate(run: Run) -> None:
    score_against_champion(run)


def score_against_champion(run: Run) -> None:
    tracking, name, gate = Tracking(run), run.spec.registered_name, run.spec.gate
    registry, recipe = Registry(run.home, tracking.uri), RECIPES[run.spec.recipe]
    report = run.folder / "report"
    report.mkdir(exist_ok=True)
    champion, folder = None, None
    if number := tracking.patiently(lambda: registry.champion(name)):
        champion = {"version": number, "score": None}
        version = tracking.patiently(lambda: registry.find(f"{name}/{number}"))
        _warn_of_overlap(run, version.tags.get("trainway.dataset_digest"))
        if version.tags.get("trainway.recipe") == run.spec.recipe:
            folder = tracking.patiently(lambda: registry.download(version))
    try:
        scores, rival = recipe.evaluate(run, folder, report)
    except JobFailed as failure:
        if not folder:
            raise
        # A champion that no longer loads must not cost the new model its registration.
        scores, rival = recipe.evaluate(run, None, report)
        run.warn(f"The champion, version {number}, could not be scored: {failure.cause}")
    if champion and rival:
        champion["score"] = rival.get(gate.metric)
    score = scores.get(gate.metric)
    passed = gate.min is None or (score is not None and lead(gate.metric, score, gate.min) >= 0)
    verdict = {"metric": gate.metric, "min": gate.min, "score": score, "passed": passed}
    write_json(report / "metrics.json", scores)
    run.update(metrics=scores, champion=champion, gate=verdict)
    _publish(run, tracking, scores)


def headline(scores: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if isinstance(value, float)}


def _warn_of_overlap(run: Run, champions_data: str | None) -> None:
    store, own = Store(run.home), run.read().dataset
    if own and champions_data:
        version = store.find(f"{own['name']}:{own['version']}")
        if count := store.trained_on(champions_data, version):
            run.warn(
                f"The champion trained on {count:,} of the held-out samples, which flatters it."
            )


def _publish(run: Run, tracking: Tracking, scores: dict[str, Any]) -> None:
    record = run.read()
    at = record.stages["evaluation"].started or time.time()
    points = [
        (f"evaluation/{name}", value, record.step, at) for name, value in headline(scores).items()
    ]
    tracking.patiently(lambda: tracking.send_metrics(points))
    tracking.artifacts(run.folder / "report", "evaluation")
    listed = ", ".join(f"{name} {value:.4f}" for name, value in headline(scores).items())
    where = f" on {scores['samples']:,} {scores['split']} samples" if scores.get("samples") else ""
    run.say(f"Scores{where}: {listed or 'none'}.")
