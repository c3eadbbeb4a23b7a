"""Fetching a URL into the home's cache: from the web, or from any store that fsspec reaches.

Both share the cache's layout, resuming, checksums and errors. HTTP goes through httpx, because
fsspec's file system for it can neither revalidate a copy nor resume only an unchanged file.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar
from urllib.parse import unquote, urldefrag, urlsplit

import fsspec
import httpx
from filelock import FileLock
from fsspec.registry import known_implementations

from trainway.core.aws import limit_metadata_to_ec2
from trainway.core.caches import checksums_path, discard, is_cached, record_checksums
from trainway.core.errors import BadInput, TrainwayError, suggest
from trainway.core.files import digest_of, file_digest, read_json_or, require_room, write_json
from trainway.core.network import NetworkError
from trainway.core.parallel import in_threads
from trainway.core.privacy import redact
from trainway.core.progress import Progress, silent
from trainway.data.sources import archives
from trainway.data.sources.listing import is_ignored_file, require_few

WEB = ("http://", "https://")
TIMEOUT = httpx.Timeout(30, connect=5)
RETRIES = 3  # in a row, without getting further
THREADS = 16
BLOCK_BYTES = 8 * 2**20
LOCAL_COPY = "If you have a copy of the data, use it with --set data.source=PATH."
TRANSIENT_STATUSES = (408, 429, 502, 503, 504)
# Each store's client has exceptions of its own, which share no base class but do share words.
NETWORK_ERRORS = re.compile("Connect|Timeout|Network|RemoteProtocol|Service(Request|Response)")
CONTENT_KEYS = ["size", "ETag", "etag", "md5Hash", "generation"]
VERSION_KEYS = [*CONTENT_KEYS, "LastModified", "last_modified", "mtime", "created"]
CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}

Checksum = tuple[str, str]  # with its algorithm first
Result = TypeVar("Result")


def download(address: str, cache: Path, progress: Progress, unpack: bool = False) -> Path:
    """Download the file or folder at `address` into the cache, and return the copy.

    The address may end in `#md5=…` or `#sha256=…`.

    Only what has changed is fetched again. A download that is cut off resumes, now or at the
    next call. With `unpack`, an archive is replaced by the folder of its files, which then take
    no room beside the dataset store's links to them.

    Raises:
        NetworkError: If the server does not answer.
        BadInput: If it refuses, or the checksum is wrong.
    """
    url, checksum = _split_checksum(address)
    folder = _folder_for(address, cache)
    folder.mkdir(parents=True, exist_ok=True)
    fetch = _fetch_from_web if url.lower().startswith(WEB) else _fetch_from_store
    with FileLock(folder / ".lock"):
        folder.touch()  # `clean` goes by the last use.
        unpacked = folder / archives.BESIDE_DOWNLOAD
        copy = fetch(url, checksum, folder, unpack and archives.is_unpacked(unpacked), progress)
        if not unpack or copy.is_dir() or (copy.exists() and not archives.is_archive(copy)):
            return copy
        files = archives.unpack_archive(copy, unpacked, progress)
        discard(copy)
        return files


def require_available(address: str, cache: Path) -> None:
    """Fail now, before any server is started, if a download from the web would."""
    url = urldefrag(address).url
    folder = _folder_for(address, cache)
    if not any((folder / name).exists() for name in (_file_name(url), archives.BESIDE_DOWNLOAD)):
        with _request(url, {}):
            pass


def problem_with_protocol(url: str) -> str | None:
    """Return why fsspec cannot open a URL's protocol, or None if it can."""
    protocol = url.partition("://")[0].lower()
    try:
        fsspec.get_filesystem_class(protocol)
    except ValueError:
        choices = suggest(protocol, fsspec.available_protocols())
        return f"no file system is called {protocol}. {choices}"
    except ImportError as error:
        package = known_implementations[protocol]["class"].partition(".")[0]
        return f"{protocol}:// needs another package ({error}). Run: pip install {package}"
    return None


def fill_secrets(url: str, called: str) -> str:
    """Replace each `${VARIABLE}` in a URL. An error refers to the URL as `called`."""

    def value(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise BadInput(
                f"{called} refers to the variable {reference[1]}, which is not set.",
                code="download.unset_variable",
            )
        return os.environ[reference[1]]

    return re.sub(r"\$\{(\w+)\}", value, url)


def hub_settings() -> dict[str, str]:
    """Return the variables that put Hugging Face's client offline, if its hub does not answer.

    Without a network, Hugging Face's client retries for a minute before it tries its cache.
    """
    try:
        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
        if not os.environ.get("HF_HUB_OFFLINE"):
            httpx.head(hub, timeout=5, verify=ssl.create_default_context())
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError):
        return {"HF_HUB_OFFLINE": "1"}
    except httpx.RequestError:
        pass  # It is there, though slow.
    return {}


def _folder_for(address: str, cache: Path) -> Path:
    return cache / digest_of(address)[:32]


def _file_name(url: str) -> str:
    return _visible_name(unquote(urlsplit(url).path)) or "download"


def _visible_name(path: str) -> str:
    """Return a path's last part without leading dots, since the cache's own files are the hidden ones."""
    return PurePosixPath(path).name.lstrip(".")[-200:]


def _split_checksum(address: str) -> tuple[str, Checksum | None]:
    url, fragment = urldefrag(address)
    if not fragment:
        return url, None
    if match := re.fullmatch(r"(md5|sha256)=([0-9a-f]+)", fragment.lower()):
        return url, (match[1], match[2])
    raise BadInput(
        f"{address} ends in #{fragment}.",
        "Write a checksum as #md5=… or #sha256=…",
        code="download.invalid_checksum",
    )


def _with_retries(append: Callable[[], Result], unfinished: Path) -> Result:
    """Call `append` again whenever the network fails, for as long as the file keeps growing."""
    furthest = _size(unfinished)
    stalled_attempts = 0
    while True:
        try:
            return append()
        except NetworkError:
            stalled_attempts = 0 if _size(unfinished) > furthest else stalled_attempts + 1
            furthest = max(furthest, _size(unfinished))
            if not furthest or stalled_attempts > RETRIES:
                raise
            time.sleep(stalled_attempts)


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _verify_and_move(unfinished: Path, file: Path, url: str, checksum: Checksum | None) -> None:
    if checksum and (found := file_digest(unfinished, checksum[0])) != checksum[1]:
        unfinished.unlink()
        raise BadInput(
            f"{url} has the {checksum[0]} checksum {found}, not {checksum[1]}.",
            f"It was damaged on the way, or has changed: try again. {LOCAL_COPY}",
            code="download.checksum_mismatch",
        )
    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished.replace(file)


@contextmanager
def _explain_errors(url: str, errors: Any = Exception) -> Iterator[None]:
    """Turn a client's errors into sentences, and tell a silent network from a refusal."""
    try:
        yield
    except TrainwayError:
        raise
    except errors as error:
        reason = "there is nothing there" if isinstance(error, FileNotFoundError) else str(error)
        reason = redact(reason or type(error).__name__).splitlines()[0]
        kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
        transient = NETWORK_ERRORS.search(kinds) and "CERTIFICATE_VERIFY_FAILED" not in reason
        suspect = "the network"
        if not transient and not url.lower().startswith(WEB):
            suspect = "the store's credentials in the environment"
        cause = f"Cannot download {url}: {reason}."
        advice = f"Check the address and {suspect}. {LOCAL_COPY}"
        if transient:
            raise NetworkError(cause, advice, code="download.no_answer") from error
        raise BadInput(cause, advice, code="download.refused") from error


def _fetch_from_web(
    url: str, checksum: Checksum | None, folder: Path, is_unpacked: bool, progress: Progress
) -> Path:
    file = folder / _file_name(url)
    has_copy = is_cached(file) or is_unpacked
    if checksum and has_copy:
        return file
    receipt, unfinished = folder / ".receipt.json", folder / ".download"
    stored: dict[str, str] = read_json_or(receipt, {}) if has_copy else {}
    conditions = {k: v for k, v in stored.items() if k in CONDITIONS.values() and _is_header(v)}
    append = partial(_append_from_web, url, conditions, unfinished, progress)
    response = _with_retries(append, unfinished)
    if response.status_code != httpx.codes.NOT_MODIFIED:
        discard(folder / archives.BESIDE_DOWNLOAD)
        discard(file)
        _verify_and_move(unfinished, file, url, checksum)
        record_checksums(file)
        headers = response.headers
        write_json(receipt, {CONDITIONS[key]: headers[key] for key in CONDITIONS if key in headers})
    return file


def _is_header(value: object) -> bool:
    return isinstance(value, str) and value != "" and value.isascii() and value.isprintable()


def _append_from_web(
    url: str, conditions: dict[str, str], unfinished: Path, progress: Progress
) -> httpx.Response:
    validator = unfinished.with_name(".download.json")  # the ETag or date of what was begun
    # One byte is fetched again, since asking for none of a whole file would be an error.
    begun = read_json_or(validator, "")
    start = max(0, _size(unfinished) - 1) if _is_header(begun) else 0
    if start:
        conditions = conditions | {"Range": f"bytes={start}-", "If-Range": begun}
    with _request(url, conditions) as response, unfinished.open("ab") as file:
        headers = response.headers
        if response.status_code != httpx.codes.PARTIAL_CONTENT:
            file.truncate(start := 0)
            strong = not headers.get("etag", "W/").startswith("W/")
            write_json(validator, headers.get("etag" if strong else "last-modified"), durable=False)
        elif headers.get("content-range", "").startswith(f"bytes {start}-"):
            file.truncate(start)
        else:
            file.truncate(0)
            raise BadInput(
                f"{url} sent another part than was asked for.",
                "Try again.",
                code="download.wrong_range",
            )
        left = int(headers.get("content-length", 0))
        require_room(unfinished.parent, left, f"A copy of {url}")
        label = f"Downloading {_file_name(url)}"
        for block in response.iter_raw():
            file.write(block)
            progress(label, start + response.num_bytes_downloaded, start + left if left else None)
    return response


@contextmanager
def _request(url: str, headers: dict[str, str]) -> Iterator[httpx.Response]:
    with (
        _explain_errors(url, (httpx.RequestError, httpx.InvalidURL)),
        httpx.stream(
            "GET",
            fill_secrets(url, url),
            headers=headers | {"Accept-Encoding": "identity"},
            follow_redirects=True,
            timeout=TIMEOUT,
            verify=ssl.create_default_context(),  # the system's authorities, and SSL_CERT_FILE
        ) as response,
    ):
        if response.is_error:
            status = f"{response.status_code} {response.reason_phrase}"
            cause = f"Cannot download {url}: the server answered {status}."
            if response.status_code in TRANSIENT_STATUSES:
                raise NetworkError(cause, LOCAL_COPY, code="download.no_answer")
            raise BadInput(cause, LOCAL_COPY, code="download.refused")
        yield response


def _fetch_from_store(
    url: str, checksum: Checksum | None, folder: Path, is_unpacked: bool, progress: Progress
) -> Path:
    with _explain_errors(url):
        store, root = _open_store(url)
        remote = _list_store(store, root.rstrip("/"))
    if checksum and "" not in remote:
        raise BadInput(
            f"{url} is a folder, and a checksum is for one file.", code="download.invalid_checksum"
        )
    copy = folder / (_visible_name(root) or "files")
    versions = {
        name: " ".join(str(info[key]) for key in VERSION_KEYS if info.get(key) is not None)
        for name, info in remote.items()
    }
    is_current = _remove_outdated(copy, versions)
    if is_current and is_unpacked:
        return copy
    needed = [name for name in remote if not (copy / name).exists()]
    if needed:
        checksums_path(copy).unlink(missing_ok=True)
    total = sum(remote[name]["size"] for name in needed)
    require_room(folder, total, f"A copy of {url}")

    def fetch(name: str) -> int:
        info = remote[name]
        unfinished = folder / f".{digest_of([name, versions[name]])[:32]}.download"
        report = progress if len(needed) == 1 else silent
        _with_retries(partial(_append_from_store, store, info, unfinished, url, report), unfinished)
        # Azure keeps a checksum for most blobs. S3's tag is one only for some ways of uploading.
        md5 = (info.get("content_settings") or {}).get("content_md5")
        store_checksum = ("md5", bytes(md5).hex()) if md5 else None
        _verify_and_move(unfinished, copy / name, url, checksum or store_checksum)
        return info["size"]

    done = 0
    for size in in_threads(fetch, needed, THREADS):
        done += size
        progress(f"Downloading {copy.name}", done, total)
    if not checksums_path(copy).exists():
        record_checksums(copy)
    return copy


def _open_store(url: str) -> tuple[Any, str]:
    """Return the file system of a URL, and the path in it. Without credentials, S3 is read anonymously."""
    options = {"use_listings_cache": False, "skip_instance_cache": True}
    if re.search(r"\bs3a?://", url, re.IGNORECASE):
        import botocore.session  # noqa: PLC0415 (optional package)

        limit_metadata_to_ec2()
        configured = fsspec.config.conf.get("s3")
        if not configured and not botocore.session.get_session().get_credentials():
            options["anon"] = True
    return fsspec.url_to_fs(url, **options)


def _list_store(store: Any, root: str) -> dict[str, dict[str, Any]]:
    """Return each file's info, by its name below `root`. A single file has the empty name."""
    if glob.has_magic(root) and not store.exists(root):
        advice = "Give its folder, and choose files with data.splits."
        raise BadInput(f"{root} is a pattern.", advice, code="source.glob_pattern")
    if store.isfile(root):
        return {"": store.info(root)}
    found = store.find(root, detail=True)
    require_few(len(found))
    files = {}
    for path, info in found.items():
        name = path[len(root) :].lstrip("/")
        # A store's names are any text, so `..` must not count as a folder. It is ignored as hidden.
        ignored = any(not part or is_ignored_file(part) for part in name.split("/"))
        if info["type"] == "file" and not ignored:
            files[name] = info
    if not files:
        raise FileNotFoundError(root)
    return files


def _remove_outdated(copy: Path, versions: dict[str, str]) -> bool:
    """Delete the cached files that have changed in the store, and tell whether none has.

    The receipt is written before any download: it says which version a file has, if it is there.
    """
    receipt = copy.with_name(".receipt.json")
    earlier: dict[str, str] = read_json_or(receipt, {})
    if not (is_cached(copy) and earlier):
        discard(copy)
    if earlier != versions:
        discard(copy.with_name(archives.BESIDE_DOWNLOAD))
        checksums_path(copy).unlink(missing_ok=True)
    for name, version in earlier.items():
        if version != versions.get(name):
            (copy / name).unlink(missing_ok=True)
    if "" in versions and copy.is_dir():
        shutil.rmtree(copy)
    for folder, _, _ in os.walk(copy, topdown=False):
        with suppress(OSError):  # Only empty folders go.
            os.rmdir(folder)
    write_json(receipt, versions, durable=False)
    return earlier == versions


def _append_from_store(
    store: Any, info: dict[str, Any], unfinished: Path, url: str, progress: Progress
) -> None:
    name, size = info["name"], info["size"]
    with unfinished.open("ab") as file:
        while (start := file.tell()) < size:
            with _explain_errors(url):
                block = store.cat_file(name, start=start, end=min(start + BLOCK_BYTES, size))
            if not block or start + len(block) > size:
                raise BadInput(
                    f"{name} changed while it was read.", "Try again.", code="download.file_changed"
                )
            file.write(block)
            progress(f"Downloading {PurePosixPath(name).name}", file.tell(), size)
