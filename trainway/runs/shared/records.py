"""Building the record of a run from MLflow alone. Anyone may have written what it holds."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from pydantic import TypeAdapter

from trainway.core.privacy import redact
from trainway.evaluation.rows import Scores
from trainway.runs import results, script_settings
from trainway.runs.git import state as git_state
from trainway.runs.record import ACTIVE, FORMAT, OTHER_TOOL, Record, Status
from trainway.runs.result_tables import class_table, conclusions, size_table, trial_table
from trainway.runs.shared.notices import notices_in
from trainway.runs.shared.published import SHARED_FIELDS, State
from trainway.spec.fields import NAME
from trainway.spec.load import put
from trainway.spec.migrations import Tree, migrate_keys
from trainway.spec.model import Spec
from trainway.tracking import tag_names as names
from trainway.tracking.users import user_name

if TYPE_CHECKING:
    from mlflow.entities import Run as MlflowRunEntity

# How long an unfinished run may be silent before it counts as interrupted: one that sends
# heartbeats, by a clock that may differ from ours; and one whose only signs of life are metrics.
HEARTBEAT_SILENCE_SECONDS, METRIC_SILENCE_SECONDS = 180, 86_400
STATUSES: dict[str, Status] = {
    "SCHEDULED": "pending",
    "RUNNING": "running",
    "FINISHED": "succeeded",
    "FAILED": "failed",
    "KILLED": "cancelled",
}
SCORE_PREFIX = "evaluation/"  # among the metrics of a run of Trainway
LAST_TIME = 32e9  # in the year 2984; a later one could not be formatted
NOT_METRICS = {"samples": int, "tokens": int, "left_out": int, "split": str, "positive": str}
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
_PER_CLASS = TypeAdapter(dict[str, dict[str, int | float]])


def run_id_of(logged: MlflowRunEntity) -> str:
    """Return the id that Trainway gave a run, or else MLflow's."""
    run_id = logged.data.tags.get(names.RUN_ID_TAG, "")
    return run_id if re.fullmatch(NAME, run_id) else logged.info.run_id


def record_of(logged: MlflowRunEntity, uri: str, experiment: str) -> Record:
    """Build a record from an MLflow run's tags, parameters and latest metrics."""
    info, tags, run_id = logged.info, logged.data.tags, run_id_of(logged)
    flow = tags.get(names.FLOW_TAG, "train")
    is_ours = run_id != info.run_id and flow != OTHER_TOOL
    created = min(max((info.start_time or 0) / 1000, 0), LAST_TIME)
    own_tags = {
        key: text
        for key, text in tags.items()
        if not key.startswith(("mlflow.", "changed.", names.PREFIX))
    }
    spec = _spec_in(logged.data.params, tags) if is_ours else {"params": logged.data.params}
    page = f"/#/experiments/{quote(info.experiment_id)}/runs/{quote(info.run_id)}"
    record = Record(
        run_id=run_id,
        user=user_name(tags.get(names.MLFLOW_USER_TAG) or info.user_id),
        created=created,
        flow=flow if is_ours else OTHER_TOOL,
        spec={"name": experiment} | spec | {"tags": own_tags},
        profile={"kind": ""},
        library=tags.get(names.LIBRARY_DIGEST_TAG, ""),
        git=git_state.from_tags(tags),
        script_settings=script_settings.from_params(logged.data.params, tags) if is_ours else {},
        title=None if info.run_name == run_id else info.run_name or None,
        note=tags.get(names.MLFLOW_NOTE_TAG, ""),
        status=STATUSES.get(info.status, "interrupted"),
        stages={},
        warnings=notices_in(tags),
        metrics=_scores_in(logged.data.metrics, SCORE_PREFIX if is_ours else "") or None,
        mlflow=results.MlflowRun(
            tracking_uri=redact(uri),
            run_id=info.run_id,
            experiment_id=info.experiment_id,
            url=redact(uri.rstrip("/")).replace(":***@", "@") + page,
        ),
    )
    record.spec["name"] = str(record.spec["name"])
    if cause := tags.get(names.ERROR_TAG):
        record.error = results.Failure(cause=cause)
    try:
        state = State.model_validate_json(tags.get(names.STATE_TAG, ""))
    except ValueError:  # Another tool has made it, or a release up to 0.2.
        _infer_state(record, logged)
    else:
        _take_state(record, state)
    if record.status in ACTIVE:
        record.seconds["total"] = round(max(time.time() - created, 0), 2)
    return record


def _take_state(record: Record, state: State) -> None:
    for name in set(State.model_fields) - {"sent", "target", "seconds"}:
        setattr(record, name, getattr(state, name))
    record.profile["kind"] = state.target
    record.seconds |= state.seconds
    if record.status in ACTIVE and abs(time.time() - state.sent) > HEARTBEAT_SILENCE_SECONDS:
        record.status, record.activity = "interrupted", None
        record.seconds["total"] = round(min(max(state.sent - record.created, 0), LAST_TIME), 2)


def _infer_state(record: Record, logged: MlflowRunEntity) -> None:
    tags, latest = logged.data.tags, logged.data._metric_objs
    last_sign = max([record.created, *(metric.timestamp / 1000 for metric in latest)])
    if record.status in ACTIVE and time.time() - last_sign > METRIC_SILENCE_SECONDS:
        record.status = "interrupted"
    ended = (logged.info.end_time or 0) / 1000 or last_sign
    record.seconds["total"] = round(max(ended - record.created, 0), 2)
    record.step = max((metric.step for metric in latest), default=0)
    if dataset := re.fullmatch(rf"({NAME}):(\d{{1,9}})", tags.get(names.DATASET_TAG, "")):
        digest = tags.get(names.DATASET_DIGEST_TAG, "")
        record.dataset = results.Dataset(name=dataset[1], version=int(dataset[2]), digest=digest)


def _scores_in(metrics: Mapping[str, float], prefix: str) -> Scores:
    return _checked_scores(
        {
            name.removeprefix(prefix): value
            for name, value in metrics.items()
            if name.startswith(prefix)
        }
    )


def _checked_scores(scores: Mapping[str, Any]) -> Scores:
    """Keep those of the scores that have the type which their name leads a reader to expect."""
    kept = {
        name: value
        for name, value in scores.items()
        if type(value) is NOT_METRICS.get(name, float)
        and name != "per_class"
        and not (isinstance(value, float) and not math.isfinite(value))
    }
    with suppress(*MALFORMED, StopIteration):
        class_table(per_class := _PER_CLASS.validate_python(scores["per_class"]))
        kept["per_class"] = per_class
    return kept


def _spec_in(params: Mapping[str, str], tags: Mapping[str, str]) -> Tree:
    """Rebuild a spec from the parameters that `begin_tracking` has logged."""
    prefix = "spec." if "spec.recipe" in params else ""
    spec: Tree = {}
    for key, text in migrate_keys(dict(_settings_in(params, tags, prefix))).items():
        value: object = text
        if not key.startswith(("name", "env.", "script.params.")):
            with suppress(*MALFORMED):
                value = json.loads(text, parse_constant=str)
        put(spec, key, value)
    return spec


def _settings_in(
    params: Mapping[str, str], tags: Mapping[str, str], prefix: str
) -> Iterator[tuple[str, str]]:
    for name, text in params.items():
        key = name.removeprefix(prefix)
        if name.startswith(prefix) and key.partition(".")[0] in Spec.model_fields:
            yield key, tags.get(f"changed.{name}", text)


def with_published(record: Record, published: Any) -> Record:
    """Complete a record with what its driver has uploaded, unless that is malformed or too new."""
    try:
        if published["format"] > FORMAT:
            return record
        known = record.model_dump(mode="json")
        # The state is sent more often than the rest.
        fields = {key: published[key] for key in SHARED_FIELDS if published.get(key) is not None}
        whole = Record.model_validate(known | fields)
        whole.spec |= {"name": str(whole.spec["name"]), "tags": record.spec["tags"]}
        whole.metrics = _checked_scores(whole.metrics or {}) or None
        whole.warnings = list(dict.fromkeys([*whole.warnings, *record.warnings]))
        if error := whole.error:  # Without further keys, it cannot pose as a question to answer.
            whole.error = results.Failure(**error.model_dump(include={"code", "cause", "advice"}))
        if whole.trials:
            trial_table(whole)
        if whole.scale:
            size_table(whole.scale), conclusions(whole.scale)
    except MALFORMED:
        return record
    for stage in whole.stages.values():
        if stage.state == "running" and whole.status not in ACTIVE:
            stage.state = whole.status
    return whole
