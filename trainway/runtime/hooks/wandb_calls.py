"""Recording the metrics, images and config that a script gives to W&B, which gets them as before."""

from __future__ import annotations

import numbers
import os
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from trainway.runtime.capture.images import MAX_IMAGE_BYTES
from trainway.runtime.capture.wandb_log import NAME
from trainway.runtime.hooks.reporting import event_log, never_raising, report_after
from trainway.runtime.hooks.settings import report_settings
from trainway.runtime.hooks.wandb_login import keep_offline_without_account

# What scripts and frameworks call their own step. W&B's step only counts the calls.
STEP_KEYS = ("trainer/global_step", "train/global_step", "global_step", "step", "iter", "iteration")
MAX_IMAGES_OF_A_KEY = 8  # in one call


class _Calls:
    """Writes an event for each call of `log`, at the step that the script means."""

    def __init__(self) -> None:
        self.count = 0  # W&B's own step
        self.last_step, self.is_counted = 0, True

    def report_log(
        self,
        _: None,
        run: Any,
        data: Mapping[str, Any],
        step: int | None = None,
        commit: bool | None = None,
        *__: Any,
        **___: Any,
    ) -> None:
        entries = dict(_flatten(data))
        values = _numbers_in(entries)
        own_steps = [values.pop(key) for key in STEP_KEYS if key in values]
        self.is_counted = step is None and not own_steps
        if step is not None:
            self.last_step = self.count = int(step)
        else:
            self.last_step = int(own_steps[0]) if own_steps else self.count
        if commit or (step is None and commit is None):
            self.count += 1
        self._write("counted" if self.is_counted else "metrics", values)
        for key, value in entries.items():
            self._report_images(key, value)

    def report_summary(self, _: None, summary: Any, d: Mapping[str, Any]) -> None:
        self._write("summary", _numbers_in(dict(_flatten(d))))

    def _write(self, kind: str, values: dict[str, float]) -> None:
        if values and (events := event_log(NAME)):
            events.write(kind, step=self.last_step, values=values)

    def _report_images(self, key: str, value: Any) -> None:
        """Copy images beside the events, since W&B may keep them in a temporary folder."""
        is_list = isinstance(value, (list, tuple))
        for index, image in enumerate(value[:MAX_IMAGES_OF_A_KEY] if is_list else [value]):
            path = isinstance(image, sys.modules["wandb"].Image) and image._path
            if path and os.path.getsize(path) <= MAX_IMAGE_BYTES and (events := event_log(NAME)):
                copy = f".image-{uuid.uuid4().hex}{os.path.splitext(path)[1]}"
                shutil.copyfile(path, events.folder / copy)
                name = f"{key}/{index}" if is_list else key
                events.write("image", step=self.last_step, metric=name, text=copy)


def _flatten(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif not str(key).startswith("_"):
            yield f"{prefix}{key}", value


def _numbers_in(entries: Mapping[str, Any]) -> dict[str, float]:
    values = {}
    for name, value in entries.items():
        if getattr(value, "shape", None) in ((), (1,)) and hasattr(value, "item"):  # a tensor
            is_single = str(getattr(value, "dtype", "")).endswith("float32")
            # In 32 bits 0.9 is 0.89999998, which would miss a gate of 0.9.
            value = float(f"{value.item():.7g}") if is_single else value.item()
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            values[name] = float(value)
    return values


def _report_config(config: Any) -> None:
    report_settings("wandb", {k: v for k, v in config.as_dict().items() if k != "_wandb"})


@never_raising
def adapt(wandb: Any) -> None:
    """Patch W&B to need no account, and to report what the script logs."""
    if not hasattr(wandb, "sdk"):  # The script has a module of that name.
        return
    keep_offline_without_account(wandb)
    calls, run_class = _Calls(), sys.modules["wandb.sdk.wandb_run"].Run
    patched = {run_class}

    def report_start(run: Any, *_: Any, **__: Any) -> None:
        # A disabled run has a `log` of its own: by its class, or in older versions by itself.
        if "log" in vars(run) and run not in patched:
            patched.add(run)
            report_after(run, "log", lambda _, *a, **k: calls.report_log(None, run, *a, **k))
        elif "log" in vars(type(run)) and type(run) not in patched:
            patched.add(type(run))
            report_after(type(run), "log", calls.report_log)
        if wandb.run is run:
            wandb.log = run.log
        _report_config(run.config)

    def report_change(_: Any, config: Any, /, *__: Any, **___: Any) -> None:
        if wandb.run is not None and config is wandb.run.config:
            _report_config(config)

    report_after(run_class, "log", calls.report_log)
    report_after(wandb, "init", report_start)
    for method in ("update", "setdefaults", "__setitem__", "__setattr__"):
        report_after(sys.modules["wandb.sdk.wandb_config"].Config, method, report_change)
    report_after(sys.modules["wandb.sdk.wandb_summary"].Summary, "update", calls.report_summary)
