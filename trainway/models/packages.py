"""A packaged model, seen without torch: its digest, and its form in MLflow."""

from __future__ import annotations

import hashlib
import json
import shutil
import struct
import tempfile
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from trainway.core.files import digest_of, file_digest
from trainway.models.config import read_config
from trainway.models.descriptions import Lineage

DESCRIPTIONS = (
    "MLmodel",
    "conda.yaml",
    "python_env.yaml",
    "requirements.txt",
    "registered_model_meta",
)

Columns = Mapping[str, str]  # MLflow's type, by name


def weights_sha256(*files: Path) -> str:
    """Digest the names, types, shapes and bytes of the tensors, however the files lay them out."""
    tensors: dict[str, tuple[Path, int, dict[str, Any]]] = {}
    for path in files:
        with path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        tensors |= {name: (path, 8 + length, entry) for name, entry in header.items()}
    digest = hashlib.sha256()
    for name, (path, base, entry) in sorted(tensors.items()):
        digest.update(json.dumps([name, entry["dtype"], entry["shape"]]).encode())
        start, end = entry["data_offsets"]
        with path.open("rb") as file:
            file.seek(base + start)
            for position in range(start, end, 1 << 24):
                digest.update(file.read(min(1 << 24, end - position)))
    return digest.hexdigest()


def files_digest(mlflow_model: Path) -> str:
    """Digest a model's files, without MLflow's descriptions, which differ each time they are written."""
    paths = (path.relative_to(mlflow_model) for path in mlflow_model.rglob("*") if path.is_file())
    model_files = (p for p in paths if str(p) not in DESCRIPTIONS and "__pycache__" not in p.parts)
    return digest_of({path.as_posix(): file_digest(mlflow_model / path) for path in model_files})


@cache
def warm_up_mlflow() -> None:
    """Warm MLflow up for saving a model.

    MLflow's first save lists every installed file, which takes most of a second.
    """
    import mlflow.pyfunc  # noqa: PLC0415 (start-up time)
    import mlflow.utils.requirements_utils  # noqa: PLC0415 (start-up time)

    mlflow.utils.requirements_utils.warn_dependency_requirement_mismatches(["numpy"])


def save_for_mlflow(
    package: Path, into: Path, inputs: Columns, outputs: Columns, lineage: Lineage
) -> None:
    """Save a package as an MLflow pyfunc model.

    MLflow runs none of the model's code here, given a signature, requirements and no example.
    """
    import mlflow.pyfunc  # noqa: PLC0415 (start-up time)
    from mlflow.models import ModelSignature  # noqa: PLC0415 (start-up time)
    from mlflow.types import ColSpec, Schema  # noqa: PLC0415 (start-up time)
    from mlflow.types.schema import AnyType  # noqa: PLC0415 (start-up time)

    def schema(columns: Columns) -> Schema:
        return Schema(
            [ColSpec(AnyType() if kind == "any" else kind, name) for name, kind in columns.items()]
        )

    config = read_config(package)
    # Named by its digest, so that models of different releases load into one process.
    module = f"inference_{file_digest(package / 'inference.py')[:12]}"
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        mlflow.pyfunc.save_model(
            str(into),
            loader_module=module,
            data_path=str(package),
            code_paths=[str(shutil.copy(package / "inference.py", Path(scratch, f"{module}.py")))],
            signature=ModelSignature(schema(inputs), schema(outputs) if outputs else None),
            pip_requirements=config.pop("requirements"),
            metadata=config | {"lineage": lineage},
        )


def package_in(mlflow_model: Path) -> Path:
    """Return the folder of the package within an MLflow model."""
    return mlflow_model / "data" / "model"


def model_files_in(mlflow_model: Path) -> Path:
    """Return the folder of a model's own files. An MLflow model that a script has left is not wrapped."""
    return package_in(mlflow_model) if package_in(mlflow_model).is_dir() else mlflow_model
