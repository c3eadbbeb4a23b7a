"""Finding the model among what a user's script has left, and packaging it."""

# ruff: noqa: PLC0415 (MLflow is slow to import)

from __future__ import annotations

import os
import re
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trainway.core.caches import build_cached_folder, is_cached
from trainway.core.errors import BadInput
from trainway.core.files import digest_of
from trainway.environments import snapshots
from trainway.models import packages
from trainway.recipes.common import builtin
from trainway.recipes.script.file_times import file_times, without_superseded
from trainway.recipes.script.results import METRICS, MODEL_FILES, TORCH_FILES, list_written_files
from trainway.recipes.script.settings import checkpoint_pattern
from trainway.runs.run import Run
from trainway.runs.script_images import files_with_images
from trainway.runs.tracking import Tracking
from trainway.spec.model import Script

if TYPE_CHECKING:
    from mlflow.entities import LoggedModel

NOT_A_MODEL = re.compile(
    r"\.(log|txt|csv|jsonl|png|html|md|ya?ml|toml)$|tfevents|(metrics|args|config|params|results)\.json$",
    re.I,
)
OF_WANDB = re.compile(r"(^|/)wandb/((offline-)?run-\d{8}_\d{6}-|latest-run|debug[\w.-]*\.log$)")
WHERE_MODELS_GO = "Have the script save it in {output}, or name it as script.model."


def _model_files(run: Run, has_logged: bool) -> tuple[str, list[str]]:
    """Return the folder with the model, and its files there."""
    times = file_times(run, run.job_folder("train"))
    place, names = _candidates(run, has_logged)
    return place, without_superseded(place, names, times)


def _logged_models(tracking: Tracking) -> list[LoggedModel]:
    outputs = tracking.logged().outputs
    return (
        [tracking.client.get_logged_model(m.model_id) for m in outputs.model_outputs]
        if outputs
        else []
    )


class Weights(NamedTuple):
    """The files of a script's weights, and when the last of them was written, if that is known."""

    names: list[str]
    time: float | None


def time_of_weights(run: Run, tracking: Tracking) -> Weights | None:
    """Find when the weights that will be registered were written. None means that there are none."""
    logged = _logged_models(tracking)
    try:
        place, names = _model_files(run, bool(logged))
    except BadInput:  # Registration reports it, once the scores are stored.
        return None
    if not names:
        return Weights([], max(one.creation_timestamp for one in logged) / 1000) if logged else None
    weights = [name for name in names if name.lower().endswith(MODEL_FILES)]
    weights = weights or [name for name in names if not NOT_A_MODEL.search(name)] or names
    # A scaler or a history is often pickled at the end, beside weights of another format.
    weights = [name for name in weights if not name.endswith((".pkl", ".joblib"))] or weights
    times = file_times(run, run.job_folder("train"))
    return Weights(weights, max(times.of(f"{place}/{name}") for name in weights) or None)


def _candidates(run: Run, has_logged: bool) -> tuple[str, list[str]]:
    assert run.spec.script
    (output, outputs), (work, others) = list_written_files(run, run.job_folder("train")).items()
    if pattern := run.spec.script.model:
        pattern = os.path.normpath(pattern.removeprefix("{output}/"))
        for place, names in ((output, outputs), (work, others)):
            if matches := [
                n for n in names if any(fnmatch(n, p) for p in (pattern, f"{pattern}/*"))
            ]:
                return place, matches
        left = ", ".join([*outputs, *others][:10]) or "nothing"
        raise BadInput(
            f"The script left no {pattern}, which script.model names. It left {left}.",
            code="script.no_model",
        )
    outputs, others = _without_reports(run, {output: outputs, work: others})
    outputs, others = _without_checkpoints(run.spec.script, outputs, others)
    weights = [name for name in others if name.lower().endswith(MODEL_FILES)]
    certain = any(name.lower().endswith(MODEL_FILES) for name in outputs)
    if certain or not (weights or has_logged or all(map(NOT_A_MODEL.search, outputs))):
        return output, [name for name in outputs if name != METRICS]
    folders = tuple(name.rpartition("/")[0] + "/" for name in weights if "/" in name)
    return work, [name for name in others if name in weights or name.startswith(folders)]


def _without_reports(run: Run, places: dict[str, list[str]]) -> list[list[str]]:
    """List each folder's files, without the run's images and W&B's own files."""
    images = files_with_images(run, run.job_folder("train"))

    def is_report(place: str, name: str) -> bool:
        if not OF_WANDB.search(name):
            return f"{place}/{name}" in images
        # A script may save its weights in `wandb.run.dir`. `wandb.save` only links them there.
        is_linked = any(other.endswith(f"/{name.rpartition('/')[2]}") for other in elsewhere)
        return is_linked or "latest-run" in name or not name.lower().endswith(MODEL_FILES)

    elsewhere = [f"/{n}" for names in places.values() for n in names if not OF_WANDB.search(n)]
    return [[n for n in names if not is_report(place, n)] for place, names in places.items()]


def _without_checkpoints(script: Script, outputs: list[str], others: list[str]) -> list[list[str]]:
    """List the files of the two folders, without the checkpoints if there are weights besides."""
    if not script.checkpoints:
        return [outputs, others]
    pattern = checkpoint_pattern(script)

    def is_checkpoint(path: str) -> bool:
        if "/checkpoint-" in path or "/hpc_ckpt_" in path:
            return True
        inside = "/" in pattern and fnmatch(path, f"{pattern}/*")
        return inside or fnmatch(path, pattern) or path.endswith(".ckpt")

    kept = [
        [name for name in names if not is_checkpoint(f"{top}/{name}")]
        for top, names in (("output", outputs), ("work", others))
    ]
    has_weights = any(name.lower().endswith(MODEL_FILES) for names in kept for name in names)
    return kept if has_weights else [outputs, others]


def collect_model(run: Run, tracking: Tracking) -> Path | None:
    """Fetch the script's model, or else the last that it logged to MLflow, and return the folder.

    None means that it has left no model.
    """
    key = digest_of([run.id, len(run.read().attempts), run.spec.flat()["script.model"]])
    folder = run.home / "cache" / f"left-{key[:32]}"
    if is_cached(folder):
        return folder
    logged = _logged_models(tracking)
    place, names = _model_files(run, bool(logged))
    if not names and not logged:
        return None
    with build_cached_folder(folder) as scratch:
        for name in names:
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            run.target.storage.fetch(f"{place}/{name}", scratch / name)
        if not names:
            from mlflow.artifacts import download_artifacts

            newest = max(logged, key=lambda model: model.creation_timestamp)
            source, uri = newest.artifact_location, tracking.uri
            tracking.with_retries(
                lambda: download_artifacts(source, dst_path=str(scratch), tracking_uri=uri)
            )
        while len(entries := list(scratch.iterdir())) == 1 and entries[0].is_dir():
            wrapper = entries[0].rename(scratch / ".wrapper")
            for path in list(wrapper.iterdir()):
                path.rename(scratch / path.name)
            wrapper.rmdir()
    return folder


def digest_model(run: Run, model: Path) -> str:
    """Digest a model's tensors if they can be read without running its code, and else its files."""
    files = {
        path.relative_to(model).as_posix(): path
        for path in sorted(model.rglob("*"))
        if path.is_file()
    }
    if safetensors := [path for path in files.values() if path.suffix == ".safetensors"]:
        if len({path.parent for path in safetensors}) == 1:
            return packages.weights_sha256(*safetensors)
    elif torch_files := {name: path for name, path in files.items() if path.suffix in TORCH_FILES}:
        pins = (run.folder / "packages.txt").read_text(errors="replace").split()
        with tempfile.TemporaryDirectory(dir=run.folder) as scratch:
            into = Path(scratch, "all.safetensors")
            request = {
                "files": {
                    str(p): n if len(torch_files) > 1 else "" for n, p in torch_files.items()
                },
                "into": str(into),
            }
            readable = {"torch", "safetensors", "numpy"} <= {pin.partition("==")[0] for pin in pins}
            readable |= not run.target.is_this_machine  # then this interpreter reads them
            if readable and builtin.call_in_environment(
                run, "training.programs.tensors", request, "Digesting the weights"
            ):
                return packages.weights_sha256(into)
    return snapshots.digest(files)
