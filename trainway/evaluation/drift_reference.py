"""A small summary of a model's inputs and predictions, which later inputs are compared with.

Each column is summarised on its own, so no row of a table can be put together again from it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, TypedDict

import numpy as np

FORMAT, FILE = 1, "drift-reference.json"
MAX_QUANTILES, MAX_CATEGORIES, MAX_CATEGORY_LENGTH = 200, 1000, 100
MIN_COUNT = 5  # of a category that is kept. A rarer one, such as a name, may tell of a person.
MAX_EMBEDDINGS, EMBEDDING_WIDTH = 1000, 128
MISSING, PRESENT = "(missing)", "(a number)"


class Observation(TypedDict, total=False):
    """What drift compares of one input, or only the `error` that kept it from being read."""

    measures: Mapping[str, object]  # by name, each a number, a category or None
    prediction: str | float | list[str]
    embedding: list[float]
    error: str


class Summary(TypedDict, total=False):
    """The distribution of one measure. Only the kind `numbers` has `usual` and `quantiles`."""

    kind: Literal["labels", "categories", "numbers"]
    usual: float | None
    counts: dict[str, int]
    quantiles: list[float]


class DriftReference(TypedDict):
    """The summary that is stored with a model, of the inputs that it was evaluated on."""

    format: int
    samples: int
    measures: dict[str, Summary]
    prediction: Summary
    embeddings: list[list[float]]


def artifact_name(weights_sha256: str) -> str:
    """Name a model's drift reference within its MLflow run, which may have registered several versions."""
    return f"drift-reference-{weights_sha256[:12]}.json"


@cache
def _projection(width: int) -> np.ndarray:
    """Draw the fixed random projection for embeddings of this width.

    The legacy generator's numbers are the same in every release of NumPy.
    """
    return np.random.RandomState(0).standard_normal((width, EMBEDDING_WIDTH)) / EMBEDDING_WIDTH**0.5


def project_embedding(embedding: Any) -> list[float]:
    """Shrink an embedding by a random projection, which roughly keeps distances, to four digits."""
    vector = np.nan_to_num(np.asarray(embedding, float))
    if len(vector) > EMBEDDING_WIDTH:
        vector = np.einsum("i,ij", vector, _projection(len(vector)))  # BLAS would start threads
    return [float(f"{value:.4g}") for value in vector]


def summarise(observations: Sequence[Observation]) -> DriftReference:
    """Build a drift reference from the observations of the held-out inputs."""
    names = dict.fromkeys(name for one in observations for name in one["measures"])
    return {
        "format": FORMAT,
        "samples": len(observations),
        "measures": {
            name: summary_of([one["measures"].get(name) for one in observations]) for name in names
        },
        "prediction": summary_of([one.get("prediction") for one in observations]),
        "embeddings": [one["embedding"] for one in observations if "embedding" in one][
            :MAX_EMBEDDINGS
        ],
    }


def summary_of(values: Sequence[Any]) -> Summary:
    """Summarise the distribution of one measure.

    Its `kind` is `labels` for lists, `categories` for texts, or `numbers`.

    Numbers have `quantiles`. A value that half of them share, as 0 often is, is counted as
    `usual` and left out of those, or it would hide any change among the rest.
    """
    if any(isinstance(value, list) for value in values):
        return {"kind": "labels", "counts": Counter(name for labels in values for name in labels)}
    if any(isinstance(value, str) for value in values):
        counts = dict(count_categories(values).most_common(MAX_CATEGORIES))
        common = {name: n for name, n in counts.items() if n >= MIN_COUNT or name == MISSING}
        return {"kind": "categories", "counts": common}
    numbers = Counter(value for value in values if is_number(value))
    commonest, count = max(numbers.items(), key=lambda pair: pair[1], default=(None, 0))
    usual = commonest if 2 * count >= numbers.total() else None
    counts, rest = split_numbers(values, usual)
    if len(rest) > MAX_QUANTILES:
        rest = rest[(2 * np.arange(MAX_QUANTILES) + 1) * len(rest) // (2 * MAX_QUANTILES)]
    return {"kind": "numbers", "usual": usual, "counts": counts, "quantiles": rest.tolist()}


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and bool(np.isfinite(value))


def count_categories(values: Sequence[Any]) -> Counter[str]:
    return Counter(MISSING if v is None else str(v)[:MAX_CATEGORY_LENGTH] for v in values)


def split_numbers(values: Sequence[Any], usual: float | None) -> tuple[dict[str, int], np.ndarray]:
    """Count the values that are missing, usual and neither, and return the last of those sorted."""
    numbers = np.array([v if isinstance(v, int | float) else np.nan for v in values], float)
    numbers = numbers[np.isfinite(numbers)]
    rest = np.sort(numbers[numbers != usual])
    counts = {MISSING: len(values) - len(numbers), PRESENT: len(rest)}
    if usual is not None:
        counts[f"{usual:g}"] = len(numbers) - len(rest)
    return counts, rest


def typical(summary: Summary) -> Any:
    """Return the commonest category, or the usual or median number.

    None if all values were missing.
    """
    if summary["kind"] != "numbers":
        return next((name for name in summary["counts"] if name != MISSING), None)
    if summary["usual"] is not None or not summary["quantiles"]:
        return summary["usual"]
    return summary["quantiles"][len(summary["quantiles"]) // 2]


def categories_in(reference: DriftReference | None) -> dict[str, list[str]]:
    """List the categories that a reference has kept whole, by measure."""
    measures = reference["measures"] if reference else {}
    return {
        name: sorted(
            one for one in summary["counts"] if one != MISSING and len(one) < MAX_CATEGORY_LENGTH
        )
        for name, summary in measures.items()
        if summary["kind"] == "categories"
    }
