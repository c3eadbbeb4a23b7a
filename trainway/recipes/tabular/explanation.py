"""What the evaluation job finds out about a model's columns."""

from pathlib import Path
from typing import Any, TypedDict

from trainway.core.files import read_json, read_json_or, write_json

IMPORTANCE, UNKNOWN = "explanation.json", "unknown-categories.json"


class Explanation(TypedDict):
    """By column, its permutation importance, and the share of held-out rows with an unknown category."""

    importance: dict[str, float]
    unknown: dict[str, float]


def unpack_explanation(report: Path) -> dict[str, float]:
    """Give each part of the job's explanation its own file in the report, and return the importance."""
    found: dict[str, Any] = read_json(report / IMPORTANCE)
    if not isinstance(found.get("importance"), dict):  # An earlier release's job gives only that.
        return found
    write_json(report / UNKNOWN, found["unknown"])
    write_json(report / IMPORTANCE, found["importance"])
    return found["importance"]


def open_columns(report: Path) -> list[str]:
    """List the columns whose categories were mostly unknown in the held-out data."""
    shares = read_json_or(report / UNKNOWN, dict[str, float]())
    return [name for name, share in shares.items() if share > 0.5]
