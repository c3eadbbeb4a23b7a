"""Registering, packing and picturing a dataset where its files are: here, or on a cluster's login node.

On a login node this module runs as a program, and answers one request of `RemoteDataOps`. Folders
are relative to the home.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

from trainway.core.errors import DamagedFile
from trainway.core.files import read_json
from trainway.core.home import Home
from trainway.core.progress import Progress, silent
from trainway.data.kind import DataKind, Packing
from trainway.data.report.findings import Findings, PublishedFindings
from trainway.data.store.manifest import StoredManifest
from trainway.data.store.register import register_source
from trainway.data.store.versions import Store
from trainway.execution.workers import DASK_NEEDS, Plan
from trainway.recipes.data_kinds import kind_named
from trainway.runtime.replies import reply_to_call
from trainway.spec.model import Data

NEEDS: tuple[str, ...] = ("filelock", "httpx", "numpy", "pillow", "pydantic", "pyyaml", "pyarrow")
NEEDS += (
    *DASK_NEEDS,
    "dask-jobqueue",
    "chardet",
    "fsspec",
    "pillow-heif",
    "pycocotools",
    "python-calamine",
)


class RegisteredElsewhere(TypedDict):
    """A version that a login node has registered, with all that a home needs to list it."""

    manifest: StoredManifest
    traits: object
    findings: PublishedFindings
    sheet: str | None  # in base 64


class DataOps:
    """Registers sources, packs samples and renders thumbnails, for datasets whose files are in this home."""

    def __init__(self, home: Home, progress: Progress = silent, plan: Plan | None = None) -> None:
        self.store, self.progress, self.plan = Store(home), progress, plan

    def pack(self, kind: DataKind, request: Packing) -> str:
        """Pack samples as data of this kind, and return their folder."""
        try:
            folder = kind.pack(self.store, request, self.progress, self.plan)
        except DamagedFile:
            self.store.forget_damaged(request.digest)
            raise
        return folder.relative_to(self.store.home.root).as_posix()

    def thumbnails(self, kind: DataKind, folder: str, ids: list[str]) -> list[str]:
        """Draw packed samples as PNG files in base 64."""
        return kind.thumbnails(self.store.home / folder, ids)

    def register(
        self, kind: DataKind, name: str, data: Data, held_out: bool
    ) -> RegisteredElsewhere:
        """Register a source, and return what another home needs to list the version."""
        store = self.store
        version = register_source(
            store.home, name, data, [kind], self.progress, self.plan, held_out
        )
        sheet = store.sheet(version.digest)
        return {
            "manifest": store.manifest(version.digest).to_json(),
            "traits": read_json(store.path_of_traits(version.digest)),
            "findings": Findings(version.skipped, version.warnings, version.report).published(),
            "sheet": base64.b64encode(sheet.read_bytes()).decode() if sheet.exists() else None,
        }


@dataclass(frozen=True)
class RemoteDataOps:
    """The methods of `DataOps`, carried out by this module on a login node.

    Attributes:
        send: Takes `dispatch`'s `operation`, `kind` and `arguments` there, and returns its reply.
    """

    send: Callable[[str, str, list[object]], Any]

    def pack(self, kind: DataKind, request: Packing) -> str:
        return self.send("pack", kind.name, [asdict(request)])

    def thumbnails(self, kind: DataKind, folder: str, ids: list[str]) -> list[str]:
        return self.send("thumbnails", kind.name, [folder, ids])

    def register(
        self, kind: DataKind, name: str, data: Data, held_out: bool
    ) -> RegisteredElsewhere:
        return self.send("register", kind.name, [name, data.model_dump(), held_out])


def dispatch(
    home: str, plan: Mapping[str, Any], operation: str, kind: str, arguments: list[Any]
) -> object:
    """Carry out one request of `RemoteDataOps`."""
    operations, data_kind = DataOps(Home(Path(home)), plan=Plan(**plan)), kind_named(kind)
    match operation, arguments:
        case "pack", [request]:
            return operations.pack(data_kind, Packing(**request))
        case "thumbnails", [folder, ids]:
            return operations.thumbnails(data_kind, folder, ids)
        case "register", [name, data, held_out]:
            return operations.register(data_kind, name, Data.model_validate(data), held_out)
    raise ValueError(f"{operation} is no operation on data.")


if __name__ == "__main__":
    reply_to_call(dispatch)
