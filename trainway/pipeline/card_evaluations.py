"""Putting the result of `trainway evaluate` on the model's card."""

import time
from pathlib import PurePosixPath

from trainway.core.errors import BadInput
from trainway.models.evaluations import StoredEvaluation, store_evaluation
from trainway.models.registry import Registry
from trainway.pipeline.model_card import refresh_card
from trainway.runs.results import headline, scored_on
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking

MAX_METRICS, MAX_TEXT = 12, 200  # A tag's length is limited.


def add_to_card(run: Run) -> None:
    """Store an evaluated run's scores with the registered model that it scored."""
    record, tracking = run.read(), Tracking(run)
    assert record.uses and record.dataset
    model, digest, scores = record.uses.model, record.dataset.digest, record.metrics or {}
    source = PurePosixPath(str(record.request["source"]).partition("?")[0]).name
    is_unnamed = not source or source.endswith(":latest")
    evaluation = StoredEvaluation(
        source=str(record.dataset) if is_unnamed else source[:MAX_TEXT],
        dataset=str(record.dataset),
        run_id=run.id,
        time=time.time(),
        scored_on=scored_on(scores).removeprefix(" on "),
        metrics=dict(list(headline(scores).items())[:MAX_METRICS]),
        doubts=[doubt.partition(". ")[0][:MAX_TEXT] for doubt in record.all_doubts[:2]],
    )

    def store() -> None:
        registry = Registry(run.home, tracking.uri)
        store_evaluation(registry, model, digest, evaluation)
        refresh_card(registry, model)

    try:
        tracking.with_retries(store)
    except BadInput as error:  # This person may read the model, and not change it.
        run.log.warning(f"The scores are not on the stored card of {model}. {error.cause}")
