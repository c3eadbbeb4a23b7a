"""What a run tells other homes: a short state in a tag, and most of its record as an artifact."""

from __future__ import annotations

import json
import time
from typing import Any

from pydantic import BaseModel, FiniteFloat

from trainway.runs import results
from trainway.runs.record import Activity, Record, Status
from trainway.spec.secrets import for_sharing

RECORD_ARTIFACT = "trainway-run.json"
MAX_TAG, MAX_SENTENCE = 5000, 300
# A new field of the record stays in the home unless it is listed here.
SHARED_FIELDS = {
    *("format", "spec", "own_model", "started_from", "stages", "warnings", "doubts", "error"),
    *("compute", "batch", "attempts", "step_time", "trials", "sweep", "scale", "metrics"),
    *("champion", "gate", "slices", "model", "earlier_models", "reproduction", "cost", "library"),
    "script_settings",
    "output_dataset",
}


class State(BaseModel):
    """Where a run stands, with all that a list shows. Its driver sends it again and again."""

    sent: FiniteFloat
    status: Status
    target: str = ""  # its kind
    parent: str | None = None
    exit_status: int | None = None
    skipped: str | None = None
    seconds: dict[str, FiniteFloat] = {}
    step: int = 0
    planned_steps: int | None = None
    activity: Activity | None = None
    dataset: results.Dataset | None = None
    uses: results.UsedModel | None = None
    gate: results.GateResult | None = None
    model: results.RegisteredModel | None = None
    doubts: list[str] = []


def state_of(record: Record) -> str:
    """Write a run's `State` as the value of a tag, with its long texts cut."""
    state = record.model_dump(mode="json", include=set(State.model_fields), exclude_none=True)
    state |= {"sent": time.time(), "target": record.profile["kind"]}
    state["doubts"] = [doubt[:MAX_SENTENCE] for doubt in record.all_doubts[:1]]
    if record.uses:
        state["uses"].pop("base", None)
    if record.activity:
        activity = record.activity.model_dump()
        state["activity"] = activity | {"label": record.activity.label[:MAX_SENTENCE]}
    if record.gate:
        state["gate"] = record.gate.model_dump(
            mode="json", include={"metric", "min", "score", "passed", "better"}
        )
    if record.model:
        state["model"].pop("doubts", None)
        state["model"]["reason"] = record.model.reason[: 3 * MAX_SENTENCE]
    return json.dumps(state, ensure_ascii=False).encode(errors="replace").decode()[:MAX_TAG]


def shared_part(record: Record) -> dict[str, Any]:
    """Return what colleagues see of a record: nothing of its profile, webhook or ranks' logs."""
    shared = record.model_dump(mode="json", include=SHARED_FIELDS)
    shared["spec"] = for_sharing(record.spec)
    if record.error:
        shared["error"] = record.error.model_dump(include={"code", "cause", "advice", "rank"})
    return shared
