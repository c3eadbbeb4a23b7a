"""Fetching a source: from the path or URL that the user named to files on this disk."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from trainway.core.caches import discard
from trainway.core.errors import BadInput
from trainway.core.progress import Progress
from trainway.data.report.findings import Findings
from trainway.data.sources import archives
from trainway.data.sources.listing import (
    Listing,
    entry_for,
    fingerprint,
    list_files,
    portable_name,
    strip_wrapper_folders,
)
from trainway.spec.fields import URL
from trainway.spec.issues import missing_path_problem

DIGITS = "builtin://digits"
UNPACKED = "unpacked-"  # the start of a folder's name in the scratch folder
WEB = ("http://", "https://")


@dataclass(frozen=True)
class Source:
    """A fetched source: its files, or the one archive that holds them."""

    files: Listing
    archive: Path | None = None

    def fingerprint(self) -> str:
        return fingerprint(self.files)

    def list_unpacked(self, scratch: Path, findings: Findings, progress: Progress) -> Listing:
        """List the source's files, unpacking any archive into `scratch`."""
        if not self.archive:
            return self.files
        stamp = next(iter(self.files.values())).stamp.hex()
        for other in set(scratch.glob(f"{UNPACKED}*")) - {scratch / f"{UNPACKED}{stamp}"}:
            discard(other)
        folder = archives.unpack_archive(self.archive, scratch / f"{UNPACKED}{stamp}", progress)
        return strip_wrapper_folders(list_files(folder, findings, is_managed=True))


def problem_with(source: str) -> str | None:
    """Return what is wrong with a source, as far as that shows without reading or downloading it."""
    if not URL.match(source):
        return missing_path_problem(source)
    try:
        urlsplit(source)
    except ValueError as error:
        return f"not a valid URL ({error})."
    if source == DIGITS or source.lower().startswith((*WEB, "file://")):
        return None
    from trainway.data.sources.download import problem_with_protocol  # noqa: PLC0415 (start-up time)

    return problem_with_protocol(source)


def fetch(source: str | list[str], cache: Path, findings: Findings, progress: Progress) -> Source:
    """Download a source if it is remote, and list its files.

    Raises:
        BadInput: If it does not exist or cannot be downloaded.
    """
    sources = [source] if isinstance(source, str) else source
    paths = [_make_local(one, cache, progress, unpack=len(sources) == 1) for one in sources]
    is_managed = all(path.is_relative_to(cache) for path in paths)
    if any(path.is_dir() for path in paths):
        if len(paths) > 1:
            raise BadInput(
                "A list in data.source names files, and not folders.", code="source.folder_in_list"
            )
        listing = list_files(paths[0], findings, is_managed)
        was_archive = is_managed and paths[0].parent.name == archives.BESIDE_DOWNLOAD
        return Source(strip_wrapper_folders(listing) if was_archive else listing)
    paths.sort(key=lambda path: path.name)
    files = {portable_name(path.name): entry_for(str(path), is_managed) for path in paths}
    if len(files) < len(paths):
        raise BadInput(
            "Two of the URLs in data.source end in the same file name.",
            code="source.duplicate_file_name",
        )
    return Source(files, paths[0] if len(paths) == 1 and archives.is_archive(paths[0]) else None)


def _make_local(source: str, cache: Path, progress: Progress, unpack: bool) -> Path:
    if source.startswith("file://"):
        source = unquote(urlsplit(source).path)
    if problem := problem_with(source):
        raise BadInput(f"{source}: {problem}", code="source.not_found")
    if source == DIGITS:
        from trainway.data.sources.digits import write_digits  # noqa: PLC0415 (start-up time)

        return write_digits(cache / "digits")
    if not URL.match(source):
        return Path(source).absolute()
    from trainway.data.sources.download import download  # noqa: PLC0415 (start-up time)

    return download(source, cache, progress, unpack)
