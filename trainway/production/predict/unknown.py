"""Refusing the rows of a column that is mostly unknown to the model.

One file or one request is judged as a whole, however it was divided into parts or batched with others.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from trainway.core.files import write_atomically
from trainway.models.config import ModelConfig
from trainway.models.inference.categories import refusal_for, refusals
from trainway.models.predictions import PredictionRow
from trainway.production.predict.parts import rows_in

KEPT = ("input", "id", "unknown")


def judge_inputs(
    rows: Iterable[PredictionRow], config: ModelConfig
) -> Callable[[PredictionRow], PredictionRow]:
    """Count each input's unknown categories, and build the function that gives a row's final form."""
    if "open_columns" not in config:  # Only a model of tables marks them.
        return lambda row: row
    answered: Counter[str] = Counter()
    unknown: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if "error" not in row:
            answered[_source(row)] += 1
            if row.get("unknown"):
                unknown[_source(row)].update(row["unknown"])
    refused = {
        source: refusals(counts, answered[source], config["open_columns"])
        for source, counts in unknown.items()
    }

    def settle(row: PredictionRow) -> PredictionRow:
        if not (error := refusal_for(row, refused.get(_source(row), {}))):
            return row
        blanked: Any = {key: value if key in KEPT else None for key, value in row.items()}
        return blanked | {"error": error}

    return settle


def settle_parts(folder: Path, config: ModelConfig) -> None:
    """Rewrite a folder of results with the rows' final forms."""
    files = sorted(folder.glob("[0-9]*.jsonl"))
    if "open_columns" not in config or not any(b'"unknown": [' in f.read_bytes() for f in files):
        return
    settle = judge_inputs(rows_in(folder), config)
    for file in files:
        rows = map(json.loads, file.read_bytes().splitlines())
        write_atomically(file, "".join(json.dumps(settle(row)) + "\n" for row in rows))


def _source(row: PredictionRow) -> str:
    return row["input"].rpartition("#")[0]
