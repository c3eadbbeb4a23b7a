"""Fetching a URL into the home's cache."""

from __future__ import annotations

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urldefrag, urlsplit

import httpx

from trainway.errors import BadInput
from trainway.files import digest_of, file_digest, read_json, scratch_beside, write_json
from trainway.progress import Progress

TIMEOUT = httpx.Timeout(30, connect=5)
LOCAL_COPY = "If you have a copy of the data, use it with --set data.source=PATH."


def download(address: str, cache: Path, progress: Progress) -> Path:
    """The file at `address`, which may end in `#md5=…` or `#sha256=…`.

    A file with a checksum is fetched once. One without is fetched again if the server's differs.
    """
    url, fragment = urldefrag(address)
    checksum = re.fullmatch(r"(md5|sha256)=([0-9a-f]+)", fragment.lower())
    if fragment and not checksum:
        raise BadInput(f"{address} ends in #{fragment}.", "Write a checksum as #md5=… or #sha256=…")
    file = _place(address, cache)
    name, receipt = file.name, file.with_name(".receipt.json")
    if checksum and file.exists():
        return file
    conditions = read_json(receipt) if receipt.exists() and file.exists() else {}
    scratch = scratch_beside(file)
    try:
        response = _fetch(url, conditions, scratch, f"Downloading {name}", progress)
        if response.status_code == httpx.codes.NOT_MODIFIED:
            return file
        if checksum and (found := file_digest(scratch, checksum[1])) != checksum[2]:
            raise BadInput(
                f"{url} has the {checksum[1]} checksum {found}, not {checksum[2]}.",
                f"It was damaged on the way, or has changed: try again. {LOCAL_COPY}",
            )
        scratch.replace(file)
    finally:
        scratch.unlink(missing_ok=True)
    asks = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}
    write_json(
        receipt, {ask: response.headers[h] for h, ask in asks.items() if h in response.headers}
    )
    return file


def _place(address: str, cache: Path) -> Path:
    name = PurePosixPath(unquote(urlsplit(address).path)).name.lstrip(".")[-200:]
    return cache / digest_of(address)[:32] / (name or "download")


def require_available(address: str, cache: Path) -> None:
    """Fail now, before any server is started, if the download would."""
    if not _place(address, cache).exists():
        with _opened(urldefrag(address).url, {}):
            pass


def hub_settings() -> dict[str, str]:
    """Without a network, Hugging Face's client retries for a minute before it tries its cache."""
    try:
        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
        if not os.environ.get("HF_HUB_OFFLINE"):
            httpx.head(hub, timeout=5, verify=ssl.create_default_context())
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError):
        return {"HF_HUB_OFFLINE": "1"}
    except httpx.RequestError:
        pass  # it is there, though slow
    return {}


def _fetch(
    url: str, headers: dict[str, str], into: Path, label: str, progress: Progress
) -> httpx.Response:
    with _opened(url, headers) as response, into.open("wb") as file:
        total = int(response.headers.get("content-length", 0)) or None
        for block in response.iter_raw():
            file.write(block)
            progress(label, response.num_bytes_downloaded, total)
    return response


@contextmanager
def _opened(url: str, headers: dict[str, str]) -> Iterator[httpx.Response]:
    try:
        with httpx.stream(
            "GET",
            _with_secrets(url),
            headers=headers | {"Accept-Encoding": "identity"},
            follow_redirects=True,
            timeout=TIMEOUT,
            verify=ssl.create_default_context(),  # the system's authorities, and SSL_CERT_FILE
        ) as response:
            if response.is_error:
                status = f"{response.status_code} {response.reason_phrase}"
                raise BadInput(f"Cannot download {url}: the server answered {status}.", LOCAL_COPY)
            yield response
    except (httpx.RequestError, httpx.InvalidURL) as error:
        reason = str(error) or type(error).__name__
        raise BadInput(
            f"Cannot download {url}: {reason}.", f"Check the address and the network. {LOCAL_COPY}"
        ) from error


def _with_secrets(url: str) -> str:
    def value(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise BadInput(f"{url} refers to the variable {reference[1]}, which is not set.")
        return os.environ[reference[1]]

    return re.sub(r"\$\{(\w+)\}", value, url)
