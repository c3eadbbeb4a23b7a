"""The models, datasets and files of `script.uses`, as folders that its jobs read."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainway.core.caches import build_cached_folder, is_cached
from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.data.store.versions import Store
from trainway.recipes.common.references import digest_files, list_files_of
from trainway.recipes.script import command
from trainway.runs.run import Run
from trainway.spec.fields import DATASET_VERSION
from trainway.spec.issues import ValidationIssue
from trainway.spec.model import Script
from trainway.spec.references import is_model

# Among a run's inputs, `uses.NAME` is a folder, and `uses.NAME/FILE` a folder that stands for that file.
PREFIX = "uses."
TAKEN = ("data", "output", "model", "checkpoint")


def issues(script: Script) -> Iterator[ValidationIssue]:
    """Find the names of `script.uses` that are taken, or that no command has a placeholder for."""
    try:
        unused = command.unused_params(script.uses, script.command, script.evaluate, script.resume)
    except ValueError:  # The command's own check reports it.
        unused = []
    for name, value in script.uses.items():
        if name in (*TAKEN, *script.params):
            problem = f"something else fills {{{name}}}. Choose another name."
            yield ValidationIssue(f"script.uses.{name}", value, problem)
        elif name in unused:
            problem = f"no command has the placeholder {{{name}}}, so the script would not get it."
            yield ValidationIssue(f"script.uses.{name}", value, problem)


def paths_in(script: Script) -> list[Path]:
    """List the files and folders among what a script uses."""
    return [Path(value) for value in script.uses.values() if os.path.isabs(value)]


def prepare_folders(home: Home, script: Script, names: Iterable[str]) -> dict[str, Path]:
    """Put these entries of `script.uses` into the home's cache, and return them as a run's inputs."""
    inputs = {}
    for name in names:
        value = script.uses[name]
        if DATASET_VERSION.fullmatch(value):
            store = Store(home)
            inputs[PREFIX + name] = store.lay_out_files(store.find(value).digest)
            continue
        files = list_files_of(home, value)
        is_one_file = os.path.isfile(value) or (is_model(value) and len(files) == 1)
        key = f"{name}/{next(iter(files))}" if is_one_file else name
        inputs[PREFIX + key] = _copy_to_cache(home, files)
    return inputs


def prepare_for_evaluation(home: Home, script: Script) -> dict[str, Path]:
    """Prepare only what `script.evaluate` has a placeholder for."""
    unused = command.unused_params(script.uses, script.evaluate)
    return prepare_folders(home, script, (name for name in script.uses if name not in unused))


def _copy_to_cache(home: Home, files: dict[str, Path]) -> Path:
    """Copy files into a folder that is named after their content. Runs share it, so they are read-only."""
    folder = home / "cache" / f"used-{digest_of(digest_files(home, files))[:32]}"
    if not is_cached(folder):
        with build_cached_folder(folder) as scratch:
            for name, path in files.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, scratch / name)
                (scratch / name).chmod(0o555 if os.access(path, os.X_OK) else 0o444)
    return folder


def placeholder_values(run: Run) -> dict[str, str]:
    """Put what the script uses on the target, and return each path there. A dry run has none."""
    assert run.spec.script
    values = {name: f"{{{name}}}" for name in run.spec.script.uses}
    for key, folder in run.read().inputs.items():
        if key.startswith(PREFIX):
            name, slash, file = key.removeprefix(PREFIX).partition("/")
            values[name] = run.target.storage.put(run.home / folder) + slash + file
    return values
