"""Where a server's model comes from: the registry, which it keeps asking, or a folder."""

import asyncio
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.models.registry import REFERENCE, Registry
from trainway.production.model_runs import RegisteredVersion
from trainway.production.servable import FILE, Servable
from trainway.tracking.tag_names import EXPORT_TAG

Identity = tuple[Any, ...]  # It changes when something else is to be served.


class Source(ABC):
    """Where a server gets its model, and learns that another is wanted."""

    @abstractmethod
    def first(self) -> tuple[Identity, Servable]:
        """Fetch the version to start with, and return it after its identity."""

    @abstractmethod
    def wanted(self, served: Servable) -> Identity:
        """Return the identity of the version that should be served now."""

    @abstractmethod
    def fetch(self, identity: Identity) -> Servable:
        """Download the version with this identity."""

    @staticmethod
    async def in_thread(function: Callable[[Any], Any], argument: Any) -> Any:
        """Call a function on a daemon thread, which does not keep the server from ending if MLflow hangs."""
        result: Future[Any] = Future()

        def work() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function(argument))
                except Exception as error:  # noqa: BLE001 (it is raised where it is awaited)
                    result.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return await asyncio.wrap_future(result)


class Folder(Source):
    """An exported folder, whose model never changes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def first(self) -> tuple[Identity, Servable]:
        return (), self.fetch(())

    def wanted(self, served: Servable) -> Identity:
        return ()

    def fetch(self, identity: Identity) -> Servable:
        return Servable.in_folder(self.folder)


class Registered(Source):
    """A reference into the registry, which is followed when its alias moves."""

    def __init__(self, home: Home, reference: str, export: str | None) -> None:
        self.registry, self.reference, self.export = Registry(home), reference, export

    def first(self) -> tuple[Identity, Servable]:
        identity = self._identity(self.registry.find(self.reference))
        return identity, self.fetch(identity)

    def wanted(self, served: Servable) -> Identity:
        # `trainway clean` goes by the last use, and a crashed process loads these files again.
        for folder in (served.package, *served.package.parents):
            if folder.parent == self.registry.home / "cache":
                with suppress(OSError):
                    os.utime(folder)
        return self._identity(self.registry.follow(self.reference))

    def _identity(self, version: Any) -> Identity:
        export = version.tags.get(f"{EXPORT_TAG}{self.export}")
        return f"{version.name}/{version.version}", version.creation_timestamp, export

    def fetch(self, identity: Identity) -> Servable:
        return Servable.of(RegisteredVersion.find(self.registry.home, identity[0]), self.export)


def source_of(home: Home, model: str, export: str | None) -> Source:
    """Choose the source for a model's reference or an exported folder."""
    is_folder = os.path.isfile(Path(model, FILE))
    if not is_folder and (REFERENCE.fullmatch(model) or not os.path.isdir(model)):
        return Registered(home, model, export)
    if export:
        raise BadInput(
            "A folder holds a single format.",
            "Leave out --format.",
            code="serve.format_with_folder",
        )
    return Folder(Path(model))
