"""Predicting with a registered model on this machine."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainway import snapshots
from trainway.ask import ask
from trainway.errors import BadInput
from trainway.files import write_atomically
from trainway.home import Home
from trainway.packages import package_in
from trainway.recipes.kinds import RECIPES
from trainway.registry import Registry
from trainway.runs.run import Run
from trainway.tables import to_csv

FORMATS = {
    ".csv": to_csv,
    ".json": lambda rows: json.dumps(rows, indent=1) + "\n",
    ".jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
}


def predict(
    home: Home,
    model: str,
    inputs: Sequence[str],
    output: Path | None = None,
    new_tokens: int | None = None,
) -> list[dict[str, Any]]:
    if output and (output.suffix.lower() not in FORMATS or output.is_dir()):
        raise BadInput(f"Cannot write {output}.", f"Name a file that ends in {', '.join(FORMATS)}.")
    registry = Registry(home)
    version = registry.find(model)
    recipe = RECIPES.get(version.tags.get("trainway.recipe", ""))
    if not recipe:
        raise BadInput(f"{model} was not made by Trainway.", "Load it with MLflow itself.")
    column = version.tags.get("trainway.text_column")
    named = [one for given in inputs for one in recipe.inputs_in(given, column)]
    request = {
        "package": str(package_in(registry.download(version))),
        "inputs": named,
        "new_tokens": new_tokens,
        "cwd": str(Path.cwd()),
    }
    env = {"PYTHONPATH": str(snapshots.snapshot(home, snapshots.library_files()))}
    python = _interpreter(Run(home, version.tags.get("trainway.run_id", "")))
    rows = ask("training.predict", request, "Predicting", python=python, env=env)
    if all("error" in row for row in rows):
        raise BadInput(f"Cannot read {rows[0]['input']}: {rows[0]['error']}.")
    if output:
        write_atomically(output, FORMATS[output.suffix.lower()](rows))
    return rows


def _interpreter(run: Run) -> str:
    """The one that the model was trained with, if it is here: its code may need those packages."""
    python = (run.read().environment or {}).get("python", "") if run.exists() else ""
    return python if os.path.exists(python) else sys.executable
