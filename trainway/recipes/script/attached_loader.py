"""Packaging a loading function for a script's model that is registered already."""

import shutil
import warnings
from pathlib import Path

from trainway.core.errors import BadInput, DamagedFile
from trainway.core.home import Home
from trainway.data.store.versions import Store
from trainway.environments import snapshots
from trainway.models.published_code import keep_needed
from trainway.recipes.script import flavours
from trainway.recipes.script.settings import loader_problem
from trainway.spec.model import Spec


def write_loader(spec: Spec, home: Home, dataset_digest: str, model: Path, into: Path) -> None:
    """Write `script.load`, the modules that it needs, and what predicts with it, without the model.

    Raises:
        BadInput: If `script.code` lacks the function, or a module that it needs may hold a secret.
    """
    script = spec.script
    assert script and script.load
    folder = Path(script.code)
    problem = loader_problem(script.load, folder) if folder.is_dir() else f"{folder} is no folder."
    if problem:
        advice = "Give the folder with its module as --code."
        raise BadInput(problem, advice, code="script.no_such_loader")
    files = snapshots.user_files(folder, home, suffix=".py")
    code = snapshots.take_snapshot(home, files)
    if problem := loader_problem(script.load, code):
        raise BadInput(
            f"The module of {script.load} is ignored, or may hold a secret.",
            "If it holds none, add the line !FILE to .trainwayignore.",
            code="script.loader_left_out",
        )
    shutil.copytree(code, into / "code", ignore=shutil.ignore_patterns("__pycache__"))
    keep_needed(into / "code", code, script.load, model.rglob("*"))
    try:
        Store(home).manifest(dataset_digest)
    except DamagedFile:  # It had no data, or another home has trained it.
        dataset_digest = ""
    trained = flavours.TrainingData(home, dataset_digest, spec.data, warnings.warn)
    flavours.write_predictor(trained, script, flavours.function_config(script.load, model), into)
