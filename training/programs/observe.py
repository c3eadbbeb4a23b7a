"""A subprocess call that observes inputs for drift, with the recipe's `Scoring.observe`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from training.engine.observations import observation
from training.engine.packages import load_package
from training.engine.scoring import Scoring, scoring_of
from trainway.core.files import write_atomically
from trainway.evaluation.drift_reference import Observation
from trainway.models.predictions import Item, PredictOptions
from trainway.runtime.replies import reply_to_call

ITEMS_AT_ONCE = 256


def observe(scoring: Scoring, model: Any, items: Iterable[Item]) -> Iterator[Observation]:
    """Yield what drift compares of each item, a batch at a time."""
    left = iter(items)
    while batch := list(islice(left, ITEMS_AT_ONCE)):
        if scoring.observe:
            yield from scoring.observe(model, batch)
        else:  # Only its predictions can be compared.
            yield from (
                observation({}, one) for one in scoring.predict(model, batch, PredictOptions())
            )


def write(observations: Iterable[Observation], file: Path) -> None:
    write_atomically(file, (json.dumps(one) + "\n" for one in observations), durable=False)


def observe_held_out(
    scoring: Scoring, model: Any, data: Path, rank: int = 0, ranks: int = 1
) -> Iterator[Observation]:
    """Observe a rank's share of the samples that a model's drift reference is made of."""
    assert scoring.sampled_items
    items = scoring.sampled_items(model, data, scoring.reference_samples)
    return observe(scoring, model, islice(items, rank, None, ranks))


def main(package: str, into: str, items: str | None = None, held_out: str | None = None) -> None:
    """Observe the `items` of a JSON Lines file, or a sample of packed `held_out` data."""
    scoring = scoring_of(package)
    model = load_package(Path(package), "cpu")
    if held_out:
        write(observe_held_out(scoring, model, Path(held_out)), Path(into))
    else:
        with open(str(items), "rb") as lines:
            write(observe(scoring, model, map(json.loads, lines)), Path(into))


if __name__ == "__main__":
    reply_to_call(main)
