"""From what the user named to files on this disk."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from trainway.data import archives, idx
from trainway.data.download import download
from trainway.data.listing import Listing, list_files, unwrapped
from trainway.data.manifest import Findings
from trainway.errors import BadInput
from trainway.files import building, digest_of
from trainway.progress import Progress
from trainway.spec.fields import URL
from trainway.spec.mistakes import missing

DIGITS = "builtin://digits"


@dataclass(frozen=True)
class Source:
    files: Listing
    archive: Path | None = None

    def fingerprint(self) -> str:
        """Changes whenever the content may have, and costs no reading."""
        stats = {name: path.stat() for name, path in self.files.items()}
        return digest_of(
            {n: (s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for n, s in stats.items()}
        )

    @contextmanager
    def opened(self, scratch: Path, findings: Findings, progress: Progress) -> Iterator[Listing]:
        if not self.archive:
            yield self.files
            return
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            archives.unpack(self.archive, Path(folder), progress)
            yield unwrapped(list_files(Path(folder), findings))


def problem_with(source: str) -> str | None:
    """What can be seen to be wrong without reading or downloading anything."""
    if URL.match(source):
        try:
            urlsplit(source)
        except ValueError as error:
            return f"not a valid URL ({error})."
        known = source == DIGITS or source.lower().startswith(("http://", "https://", "file://"))
        return None if known else f"a URL starts with https:// or http://, or is {DIGITS}."
    return missing(source)


def fetch(source: str | list[str], cache: Path, findings: Findings, progress: Progress) -> Source:
    paths = [
        _local(one, cache, progress) for one in ([source] if isinstance(source, str) else source)
    ]
    if paths[0].is_dir():
        return Source(list_files(paths[0], findings))
    files = {path.name: path for path in sorted(paths, key=lambda path: path.name)}
    if len(files) < len(paths):
        raise BadInput("Two of the URLs in data.source end in the same file name.")
    return Source(files, paths[0] if len(paths) == 1 and archives.is_archive(paths[0]) else None)


def _local(source: str, cache: Path, progress: Progress) -> Path:
    if source.startswith("file://"):
        source = unquote(urlsplit(source).path)
    if problem := problem_with(source):
        raise BadInput(f"{source}: {problem}")
    if source == DIGITS:
        return _digits(cache / "digits")
    return download(source, cache, progress) if URL.match(source) else Path(source)


def _digits(folder: Path) -> Path:
    if not folder.exists():
        from sklearn.datasets import load_digits

        digits = load_digits()
        with building(folder) as scratch:
            idx.write(scratch / "digits-images-idx3-ubyte", (digits.images * 255 / 16).round())
            idx.write(scratch / "digits-labels-idx1-ubyte", digits.target)
    return folder
