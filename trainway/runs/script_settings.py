"""The settings that a script has really run with, from its job's events to the record and MLflow."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from trainway.runs.run import Run
from trainway.runtime.events import MAX_SETTINGS, SETTING_ORIGINS, Event

# In MLflow. Without it, a script's own `log_param` would be refused for a name that is taken.
PARAM_PREFIX = "config."


class ScriptSettings:
    """Merges the settings in a job's events, which it is given from the first one on."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._by_origin: dict[str, dict[str, Any]] = {name: {} for name in SETTING_ORIGINS}
        self._merged: dict[str, Any] = {}

    def add(self, events: Iterable[Event]) -> dict[str, Any]:
        """Store the events' settings in the record, and return the changed ones as MLflow's parameters."""
        found = [one for one in events if one["kind"] == "script_settings"]
        if not found:
            return {}
        for event in sorted(found, key=lambda event: (event["attempt"], event["time"])):
            self._by_origin.get(event["origin"], {}).update(event["values"])
        merged: dict[str, Any] = {}
        for values in self._by_origin.values():
            merged |= {key: value for key, value in values.items() if key not in merged}
        if len(merged) > MAX_SETTINGS:
            self.run.log.warning(f"Only the script's first {MAX_SETTINGS:,} settings are recorded.")
            merged = dict(list(merged.items())[:MAX_SETTINGS])
        changed = {
            key: value for key, value in merged.items() if self._merged.get(key, ...) != value
        }
        self._merged = merged
        self.run.store.set_script_settings(merged)
        return {PARAM_PREFIX + key: value for key, value in changed.items()}


def from_params(params: Mapping[str, str], tags: Mapping[str, str]) -> dict[str, Any]:
    """Read a script's settings back from the parameters of its MLflow run."""
    settings = {}
    for name in (name for name in params if name.startswith(PARAM_PREFIX)):
        value = text = tags.get(f"changed.{name}", params[name])
        with suppress(ValueError, RecursionError):
            value = json.loads(text, parse_constant=str)
        settings[name.removeprefix(PARAM_PREFIX)] = value
    return settings
