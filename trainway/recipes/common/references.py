"""Reading the registered models and the files that a spec builds on."""

import os
from dataclasses import dataclass
from pathlib import Path

from trainway.core.caches import read_cached, write_cached
from trainway.core.errors import BadInput
from trainway.core.files import digest_of, file_digest
from trainway.core.home import Home
from trainway.data.report.findings import Findings
from trainway.data.sources.listing import entry_for, list_files
from trainway.models.config import ModelConfig, read_config
from trainway.models.packages import model_files_in
from trainway.models.registry import Registry
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.references import is_model


@dataclass(frozen=True)
class Parent:
    """The registered model that a run takes its first weights from."""

    package: Path
    config: ModelConfig


def download_model(home: Home, reference: str) -> Path:
    """Download a registered model, and return the folder of its own files."""
    registry = Registry(home)
    return model_files_in(registry.download(registry.find(reference)))


def download_parent(run: Run, classes: list[str]) -> tuple[Parent | None, bool]:
    """Download the model that `model.weights` names, if it names one.

    Returns:
        The parent, and whether its head is for other classes than these.
    """
    reference = run.spec.model.weights
    if not (reference and is_model(reference)):
        return None, False
    package = Tracking(run).with_retries(lambda: download_model(run.home, reference))
    parent = Parent(package, read_config(package))
    needs_new_head = parent.config["classes"] != classes
    head = ", with a new head" if needs_new_head else ""
    run.log.info(f"Starting from the weights of {reference}{head}.")
    return parent, needs_new_head


def list_files_of(home: Home, value: str) -> dict[str, Path]:
    """List by name the files of a registered model or a folder, or one file.

    Raises:
        BadInput: If it is not there.
    """
    if is_model(value):
        folder = download_model(home, value)
        paths = (path for path in sorted(folder.rglob("*")) if "__pycache__" not in path.parts)
        return {path.relative_to(folder).as_posix(): path for path in paths if path.is_file()}
    if os.path.isdir(value):
        return {name: Path(one.path) for name, one in list_files(Path(value), Findings()).items()}
    if not os.path.isfile(value):
        advice = "Put it back, or name another with --set script.uses.NAME=PATH."
        raise BadInput(
            f"{value}, which the spec uses, is not there.", advice, code="script.missing_input"
        )
    return {Path(value).name: Path(value)}


def digest_files(home: Home, files: dict[str, Path]) -> dict[str, str]:
    """Digest each file's content. They are read again only once one of them has been touched."""
    stamps = {name: [str(path), entry_for(str(path)).stamp.hex()] for name, path in files.items()}
    cached = home / "cache" / f"used-{digest_of(stamps)[:32]}.json"
    if (digests := read_cached(cached)) is None:
        write_cached(cached, digests := {name: file_digest(path) for name, path in files.items()})
    return digests
