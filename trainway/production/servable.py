"""All that a server needs of one version of a model, from the registry or from a folder."""

from __future__ import annotations

import shutil
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput
from trainway.core.files import check_format, read_json, write_json
from trainway.core.home import Home
from trainway.environments import snapshots
from trainway.evaluation import drift_reference
from trainway.models.config import ModelConfig, read_config
from trainway.production.model_runs import RegisteredVersion
from trainway.production.predict import parts
from trainway.recipes.common.inputs import InputReader
from trainway.spec.model import Data

FORMAT, FILE = 1, "served.json"
SOURCE_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Servable:
    """One version of a model, with all that a server needs to load it and to read its inputs."""

    name: str
    version: int
    export: str | None  # its format, unless it is the model as it was trained
    package: Path
    data: Data  # which says how its inputs are read
    example: Any  # one input as JSON, or None if only the user knows what the model reads
    python: str = sys.executable
    library: Path = SOURCE_ROOT

    @classmethod
    def of(cls, registered: RegisteredVersion, export: str | None = None) -> Servable:
        """Build it from a registered version, or from that version's export."""
        home, config = registered.registry.home, registered.config()
        data, reader = registered.spec_for(None, []).data, parts.reader_for(config)
        assert data
        usual = {}
        if reader.reads_rows and (reference := registered.stored_drift_reference()):
            usual = {k: drift_reference.typical(v) for k, v in reference["measures"].items()}
        python, snapshot = registered.interpreter_for(export), SOURCE_ROOT
        if python != sys.executable:
            snapshot = snapshots.take_snapshot(home, snapshots.library_files())
        return cls(
            registered.version.name,
            int(registered.version.version),
            export,
            registered.predictor_for(export),
            data.model_copy(update={"source": "."}),
            reader.example(config, usual),
            python,
            snapshot,
        )

    @classmethod
    def in_folder(cls, folder: Path) -> Servable:
        """Read what `save` has written into a folder."""
        if not (folder / FILE).is_file():
            advice = "Name a model, or the folder of a Dockerfile from `trainway export`."
            raise BadInput(f"{folder} has no {FILE}.", advice, code="serve.not_a_served_folder")
        about = check_format(read_json(folder / FILE), FORMAT, folder)
        name, version, export = (about[key] for key in ("name", "version", "export"))
        data = Data.model_validate(about["data"])
        return cls(name, version, export, folder.resolve() / "model", data, about["example"])

    def save(self, folder: Path) -> None:
        """Copy the model and its description into a folder, which can be served without a registry."""
        shutil.copytree(
            self.package, folder / "model", ignore=shutil.ignore_patterns("__pycache__")
        )
        about = {
            "name": self.name,
            "version": self.version,
            "export": self.export,
            "example": self.example,
        }
        data = self.data.model_dump(mode="json", exclude_defaults=True)
        write_json(folder / FILE, {"format": FORMAT, **about, "data": data})

    @cached_property
    def config(self) -> ModelConfig:
        return read_config(self.package)

    def reader(self, home: Home) -> InputReader:
        """Make a reader of requests. It reads only what it is sent, and so needs no folders."""
        return parts.reader_for(self.config)(
            home, self.config, self.data, home.root, home.root, lambda *_: None
        )
