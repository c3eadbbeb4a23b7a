"""Where a version stands now, which is often not where its run has left it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trainway.models.descriptions import Evidence
from trainway.tracking.tag_names import EVIDENCE_TAG, PROMOTIONS_TAG, REASON_TAG

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

OF_A_CHAMPION = ("Promoted", "Approved", "Restored")  # how such a stored verdict begins


def evidence_of(version: ModelVersion) -> Evidence:
    return json.loads(version.tags.get(EVIDENCE_TAG, "{}"))


def is_undecided(version: ModelVersion) -> bool:
    """Tell whether a version was held for approval, and has not been promoted since."""
    return bool(evidence_of(version).get("awaits_approval")) and PROMOTIONS_TAG not in version.tags


def awaits_approval(version: ModelVersion, champion: int | None) -> bool:
    """Tell whether a version can be approved, which needs the champion that it was judged against."""
    judged_against = (evidence_of(version).get("champion") or {}).get("version")
    return is_undecided(version) and judged_against == champion


def grounds_of(evidence: Evidence) -> str:
    """Return the reasons in a held version's verdict, without its outcome and its command."""
    return evidence["reason"].partition(": ")[2].partition(" To approve it")[0]


def present_verdict(
    version: ModelVersion, champion: int | None, history: Sequence[int]
) -> str | None:
    """Return a version's stored verdict, or what has become of it if that no longer holds.

    `history` lists the champions, without those that were rolled back.
    """
    stored, number = version.tags.get(REASON_TAG), int(version.version)
    if stored is None:
        return None
    was_promoted = stored.startswith(OF_A_CHAMPION)
    if number == champion:
        return stored if was_promoted else "Made the champion outside Trainway."
    if is_undecided(version) and not awaits_approval(version, champion):
        return (
            "Cannot be approved, since the champion has changed. It was held when it was "
            f"registered: {grounds_of(evidence_of(version))}"
        )
    if not was_promoted:
        return stored
    if number not in history:
        return "Was the champion, and has been rolled back."
    return "Was the champion" + ("." if number == history[-1] else ", and has been replaced.")
