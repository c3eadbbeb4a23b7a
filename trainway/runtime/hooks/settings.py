"""Recording the settings that a script really runs with, from the libraries that hold them.

Secrets are hidden here, in the script's process, since only that knows its environment variables.
"""

from __future__ import annotations

import functools
import inspect
import json
import os
import sys
from itertools import islice
from typing import Any

from trainway.core.credentials import is_secret
from trainway.core.masking import MASK, MIN_WITHIN, holds_secret, mask_setting, secret_variables
from trainway.core.privacy import REFERENCE
from trainway.runtime import staging
from trainway.runtime.events import MAX_SETTINGS, job_folder
from trainway.runtime.hooks import setting_values
from trainway.runtime.hooks.reporting import event_log, is_rank_0, never_raising, report_after
from trainway.runtime.job import Job

MAX_KEY, MAX_VALUE, MAX_SEARCHED = 200, 500, 10_000  # characters
# These parse arguments of their own, in the script's process or in one that it starts.
TOOLS = {"hydra", "torch", "accelerate", "deepspeed", "pip", "wandb", "mlflow", "tensorboard"}
TOOLS |= {"trainway", "IPython", "traitlets", "setuptools", "numpy", "huggingface_hub"}
_reported: dict[tuple[str, str], Any] = {}  # by origin and key
_secrets: set[str] = set()  # the values that have been masked, which other settings may repeat


@functools.cache
def _read_job() -> Job | None:
    return Job.read(folder) if (folder := job_folder()) else None


def report_settings(origin: str, settings: object) -> None:
    """Write an event with those of the settings that are new. `origin` is one of `SETTING_ORIGINS`."""
    flat = islice(setting_values.flatten_settings(settings), MAX_SETTINGS + 1)
    new = {key: value for key, value in flat if _reported.get((origin, key), ...) != value}
    if not (new and (job := _read_job()) and (events := event_log("logged"))):
        return
    _reported.update({(origin, key): value for key, value in new.items()})
    masker = _Masker(job)
    for key, value in new.items():
        masker.note_secret(key, value)
    values = {masker.mask_key(key): _shorten(masker.mask(key, value)) for key, value in new.items()}
    events.write("script_settings", origin=origin, values=values)


class _Masker:
    """Hides secrets, and names the job's folders by their placeholders so that runs can be compared."""

    def __init__(self, job: Job) -> None:
        later = job.options.get("later_env", {})
        referenced = {*job.options.get("references", ()), *setting_values.variables_read}
        referenced.update(REFERENCE.findall(" ".join(later.values())))
        places = [(f"{job.folder}/output", "{output}"), (job.cwd, "."), (job.data, "{data}")]
        places.append((os.environ.get(staging.VARIABLE), "{data}"))
        self.places = {
            form: name for path, name in places if path for form in (os.path.realpath(path), path)
        }
        self.variables = secret_variables(os.environ, referenced)

    def note_secret(self, key: str, value: Any) -> None:
        is_long = (
            isinstance(value, str) and len(value) >= MIN_WITHIN and value not in self.variables
        )
        if is_long and is_secret(key.rpartition(".")[2], value):
            _secrets.add(value)

    def mask_key(self, key: str) -> str:
        return mask_setting("", key[:MAX_SEARCHED], self.variables)[:MAX_KEY]

    def mask(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.mask_key(k): self.mask(f"{key}.{k}", one) for k, one in value.items()}
        if isinstance(value, list):  # It may be a command's words.
            items = [self.mask(key, one) for one in value]
            return MASK if holds_secret(" ".join(map(str, items)), is_code=True) else items
        if value is None or isinstance(value, bool):
            return value
        text = str(value)[:MAX_SEARCHED]
        for path, name in self.places.items():
            text = text.replace(path, name)
        masked = mask_setting(key, text, self.variables)
        for secret in _secrets:
            masked = masked.replace(secret, MASK)
        return value if masked == str(value) else masked


def _shorten(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value)
    if len(text) > MAX_VALUE:
        value = text = text[: MAX_VALUE - 1] + "…"
    # A file's name may hold bytes that are no text.
    return text.encode(errors="replace").decode() if isinstance(value, str) else value


@never_raising
def adapt_argparse(argparse: Any) -> None:
    """Patch argparse to report what it has parsed for the script."""

    def report_parsed(parsed: Any, *_: Any, **__: Any) -> None:
        frame: Any = sys._getframe()
        while frame.f_globals.get("__name__", "").startswith(("argparse", __package__)):
            frame = frame.f_back
        module = getattr(frame.f_globals.get("__spec__"), "name", "")
        # A loader's worker that is spawned imports the script again, in each epoch.
        is_worker = (
            frame.f_globals.get("__name__") == "__mp_main__" and frame.f_code.co_name == "<module>"
        )
        if module.partition(".")[0] not in TOOLS and not is_worker:
            report_settings("argparse", vars(parsed[0]))

    report_after(argparse.ArgumentParser, "parse_known_args", report_parsed)


@never_raising
def _report_hydra(config: Any) -> None:
    if is_rank_0():
        report_settings("hydra", config)


@never_raising
def adapt_hydra(module: Any) -> None:
    """Patch Hydra to report a job's config just before the script's function gets it."""
    run_job = module.run_job
    signature = inspect.signature(run_job)
    if "task_function" not in signature.parameters:
        return

    @functools.wraps(run_job)
    def run_reporting_job(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        task = call.arguments["task_function"]

        @functools.wraps(task)
        def report_and_run(config: Any) -> Any:
            _report_hydra(config)
            return task(config)

        call.arguments["task_function"] = report_and_run
        return run_job(*call.args, **call.kwargs)

    module.run_job = run_reporting_job


@never_raising
def adapt_hydra_compose(module: Any) -> None:
    """Patch `hydra.compose` to report the config that it returns."""
    report_after(module, "compose", lambda config, *_, **__: report_settings("hydra", config))


@never_raising
def adapt_lightning(module: Any) -> None:
    """Patch Lightning to report what it writes to `hparams.yaml`."""

    def report_hparams(_: None, config_yaml: Any, hparams: Any, *__: Any, **___: Any) -> None:
        report_settings("lightning", hparams)

    report_after(module, "save_hparams_to_yaml", report_hparams)


@never_raising
def adapt_trainer(module: Any) -> None:
    """Patch Hugging Face's `Trainer` to report its arguments."""

    def report_arguments(_: None, trainer: Any, /, *__: Any, **___: Any) -> None:
        report_settings("trainer", trainer.args.to_dict())

    report_after(module.Trainer, "__init__", report_arguments)
