"""Files in a workspace's datastore."""

# ruff: noqa: PLC0415 (Azure's SDK is optional)

from __future__ import annotations

import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from trainway.core.errors import BadInput
from trainway.core.parallel import in_threads
from trainway.runtime.publisher import PART, PART_BYTES
from trainway.targets.azure.settings import AzureProfile
from trainway.targets.azure.workspace import (
    AzureDown,
    connect,
    explain_errors,
    if_it_exists,
    is_transient,
)

RENEW_SECONDS = 1800  # a datastore's signature lasts an hour
PATIENCE_SECONDS = 1800
RETRY_SECONDS = 5
THREADS = 8

Result = TypeVar("Result")


class Blobs:
    """The blobs of one datastore, used like files."""

    def __init__(self, profile: AzureProfile, datastore: str) -> None:
        self.profile, self.datastore = profile, datastore
        self._container: Any = None
        self._opened = 0.0

    def _open(self) -> Any:
        """Open the container, with the datastore's signature if it has one to give, and otherwise as the user."""
        from azure.core.exceptions import HttpResponseError
        from azure.storage.blob import ContainerClient

        client, credential = connect(self.profile)
        store = client.datastores.get(self.datastore)
        if not (
            container := getattr(store, "container_name", None)
            or getattr(store, "filesystem", None)
        ):
            raise BadInput(
                f"The datastore {self.datastore} is not in blob storage.",
                code="azure.unsupported_datastore",
            )
        try:
            secrets = client.datastores.get(self.datastore, include_secrets=True).credentials
        except HttpResponseError as error:
            if is_transient(error):
                raise
            secrets = None
        secret = getattr(secrets, "sas_token", None) or getattr(secrets, "account_key", None)
        url = f"https://{store.account_name}.blob.{store.endpoint}"
        return ContainerClient(url, container, secret or credential)

    def _with_container(self, action: Callable[[Any], Result]) -> Result:
        """Call `action` with the container's client.

        If that has been reached before, an outage is waited out.
        """

        def try_once() -> Result:
            with explain_errors(f"Using the datastore {self.datastore}"):
                # By the wall clock, since the monotonic one stops while a laptop sleeps.
                if not self._container or time.time() - self._opened > RENEW_SECONDS:
                    self._container, self._opened = self._open(), time.time()
                return action(self._container)

        return Retrying(
            retry=retry_if_exception_type(AzureDown),
            wait=wait_fixed(RETRY_SECONDS),
            stop=stop_after_delay(PATIENCE_SECONDS if self._container else 0),
            reraise=True,
        )(try_once)

    def _listing(self, folder: str) -> dict[str, int]:
        prefix = f"{folder}/".lstrip("/")
        found = self._with_container(
            lambda blobs: list(blobs.list_blobs(prefix, include=["metadata"]))
        )
        # With a hierarchical namespace, folders are listed too.
        return {
            b.name[len(prefix) :]: b.size for b in found if "hdi_isfolder" not in (b.metadata or {})
        }

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size of each file below a folder.

        A file that a job has published in parts counts as one.
        """
        sizes: dict[str, int] = {}
        for name, size in self._listing(folder).items():
            whole, _, number = (
                name.rpartition(PART) if re.search(rf"{PART}\d+$", name) else (name, "", 0)
            )
            sizes[whole] = max(sizes.get(whole, 0), int(number) * PART_BYTES + size)
        return sizes

    def _read(self, name: str, offset: int) -> bytes | None:
        def download(blobs: Any) -> bytes:
            return blobs.download_blob(name).readall()[offset:]

        return self._with_container(lambda blobs: if_it_exists(partial(download, blobs)))

    def read(self, name: str, offset: int = 0) -> bytes:
        """Read a file from `offset` on, joining the parts that it was published in."""
        number, start = divmod(offset, PART_BYTES)
        content = b""
        while (part := self._read(f"{name}{PART}{number}" if number else name, start)) is not None:
            content += part
            if start + len(part) != PART_BYTES:
                return content
            number, start = number + 1, 0
        if not content and not offset:
            raise FileNotFoundError(2, "No such blob", name)
        return content

    def write(self, name: str, content: bytes) -> None:
        self._with_container(lambda blobs: blobs.upload_blob(name, content, overwrite=True))

    def remove(self, folder: str) -> None:
        def delete(blobs: Any, name: str) -> None:
            if_it_exists(partial(blobs.delete_blob, f"{folder}/{name}"))

        list(
            in_threads(
                lambda n: self._with_container(partial(delete, name=n)),
                self._listing(folder),
                THREADS,
            )
        )

    def upload(self, folder: Path, to: str) -> None:
        """Upload the files that are missing in `to`.

        A blob appears whole or not at all, so those that are there stay.
        """
        there = self._listing(to)
        files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
        missing = [
            n
            for n, p in files.items()
            if there.get(n) != p.stat().st_size and "__pycache__" not in n
        ]

        def send(blobs: Any, name: str) -> None:
            with files[name].open("rb") as file:
                blobs.upload_blob(f"{to}/{name}", file, overwrite=True, max_concurrency=4)

        list(
            in_threads(
                lambda name: self._with_container(partial(send, name=name)), missing, THREADS
            )
        )

    def download(self, path: str, into: Path) -> None:
        """Download a file or a folder."""
        inside = {
            f"{path}/{name}".lstrip("/"): into / name
            for name in self._listing(path)
            if ".." not in name.split("/")
        }

        def fetch(blobs: Any, name: str) -> None:
            (file := inside.get(name, into)).parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as copy:
                blobs.download_blob(name, max_concurrency=4).readinto(copy)

        list(
            in_threads(
                lambda name: self._with_container(partial(fetch, name=name)),
                inside or [path],
                THREADS,
            )
        )
