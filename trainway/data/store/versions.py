"""Dataset versions, and the bytes that they keep."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, GetPydanticSchema

from trainway.core.errors import BadInput, DamagedFile, suggest
from trainway.core.files import (
    check_format,
    file_digest,
    read_json,
    read_json_or,
    scratch_beside,
    write_atomically,
    write_json,
)
from trainway.core.home import Home
from trainway.data.report.findings import Findings
from trainway.data.report.schema import DatasetReport
from trainway.data.sources.listing import Listing, entry_for
from trainway.data.store import objects
from trainway.data.store.manifest import FORMAT as MANIFEST_FORMAT
from trainway.data.store.manifest import SPLITS, File, Manifest

FORMAT = 1
REGISTER_AGAIN = "Register the dataset's source again, which restores it."
CLEANING_LOCK = "cleaning"
UNTOUCHED = 10**9  # the modification time of a copy that is as it was made


# Pydantic sees a plain dict, so that no stored key is dropped or refused.
StoredReport = Annotated[DatasetReport, GetPydanticSchema(lambda _, handler: handler(dict))]


class Version(BaseModel):
    """A dataset version's record: its number, digest, counts and report."""

    format: int = FORMAT
    name: str
    version: int
    digest: str
    kind: str
    classes: list[str]
    splits: dict[str, int]
    counts: dict[str, dict[str, int]]  # by class, then by split
    files: int
    bytes: int
    source: str
    created: datetime
    skipped: list[dict[str, str]]
    warnings: list[str]
    report: StoredReport = {}

    @property
    def reported_split(self) -> str:
        """The split that models are scored on: `test` if there is one, and else `val`."""
        return "test" if "test" in self.splits else "val"


def _read_version(path: Path) -> Version:
    try:
        return Version.model_validate(check_format(read_json(path), FORMAT, path))
    except ValueError as error:
        advice = "Restore it; or delete it, and register its source again."
        raise DamagedFile(f"{path} is damaged.", advice, code="dataset.damaged_file") from error


@lru_cache(
    2
)  # A run asks for its own and the champion's many times. The file is named by its content.
def _parse_manifest(path: Path) -> Manifest:
    manifest = Manifest.from_json(read_json(path))
    vars(manifest)["digest"] = path.stem
    return manifest


def _is_untouched(copy: Path, file: File) -> bool:
    return copy.exists() and copy.stat().st_size == file.size and copy.stat().st_mtime == UNTOUCHED


class Store:
    """The home's datasets: their versions, manifests and files.

    Files are kept once, under their digest, however many versions hold them.
    """

    def __init__(self, home: Home) -> None:
        self.home = home
        self.root = home / "datasets"
        self.objects = str(self.root / "objects")

    def names(self) -> list[str]:
        return sorted({path.parent.name for path in self.root.glob("versions/*/*.json")})

    def _version_files(self, name: str) -> dict[str, Path]:
        """Return a dataset's version files by number, oldest first."""
        paths = (self.root / "versions" / name).glob("[0-9]*.json") if name in self.names() else []
        return {path.stem: path for path in sorted(paths, key=lambda path: int(path.stem))}

    def versions(self, name: str, strict: bool = False) -> list[Version]:
        """List a dataset's versions, oldest first.

        A damaged one is left out, or if `strict` raises `DamagedFile`.
        """
        found = []
        for path in self._version_files(name).values():
            try:
                found.append(_read_version(path))
            except DamagedFile:
                if strict:
                    raise
        return found

    def damaged_versions(self) -> Iterator[DamagedFile]:
        for path in self.root.glob("versions/*/[0-9]*.json"):
            try:
                _read_version(path)
            except DamagedFile as error:
                yield error

    def find(self, reference: str) -> Version:
        """Find the version called `NAME:VERSION`. `NAME` and `NAME:latest` are the newest.

        Raises:
            BadInput: If there is no such dataset or version.
        """
        name, _, number = reference.partition(":")
        paths = self._version_files(name)
        if not paths:
            advice = suggest(name, self.names()) or "Add one with `trainway data register`."
            raise BadInput(f"No dataset is called {name}.", advice, code="dataset.not_found")
        if number in ("", "latest"):
            number = list(paths)[-1]
        if number not in paths:
            raise BadInput(
                f"{name} has no version {number}.",
                f"It has {', '.join(paths)}.",
                code="dataset.no_such_version",
            )
        return _read_version(paths[number])

    def _version_files_ever(self, name: str) -> list[Path]:
        paths = (self.root / "versions" / name).glob("[0-9]*.*")
        return sorted(paths, key=lambda path: int(path.stem))

    def versions_ever(self, name: str) -> Iterator[Version]:
        """Yield the readable versions, oldest first, with those that were cleaned away."""
        for path in self._version_files_ever(name):
            with suppress(DamagedFile):
                yield _read_version(path)

    def manifests_ever(
        self, name: str, warnings: list[str], skipped: Container[str]
    ) -> Iterator[Manifest]:
        """Yield the manifests whose digests are not `skipped`, newest first, with the cleaned ones."""
        for path in reversed(self._version_files_ever(name)):
            try:
                if (digest := _read_version(path).digest) not in skipped:
                    yield self.manifest(digest)
            except DamagedFile as error:
                warnings.append(f"{error.cause} Its samples may now be in other splits.")

    def has_ever_had(self, name: str) -> bool:
        return bool(self._version_files_ever(name))

    def path_of_version(self, version: Version) -> Path:
        """Return a version's file, which is touched whenever the version is registered again."""
        return self.root / "versions" / version.name / f"{version.version}.json"

    def retire(self, version: Version) -> None:
        """Mark a version as cleaned. Its number stays taken."""
        path = self.path_of_version(version)
        path.rename(path.with_suffix(".cleaned"))

    def forget(self, version: Version, is_last_of_its_digest: bool) -> None:
        """Retire a version, and keep only its manifest and identifiers, for later versions' splits."""
        if is_last_of_its_digest:
            self.sheet(version.digest).unlink(missing_ok=True)
            self._places(version.digest).unlink(missing_ok=True)
            if traits := read_json_or(
                path := self.path_of_traits(version.digest), dict[str, Any]()
            ):
                write_json(
                    path,
                    {key: traits[key] for key in ("format", "ids", "contains") if key in traits},
                )
        self.retire(version)

    def forget_history(self, name: str) -> None:
        """Remove what is left of a dataset whose versions have all been retired."""

        def digests(paths: Iterable[Path]) -> set[str]:
            return {read_json_or(path, {"digest": ""})["digest"] for path in paths}

        everything, of_dataset = (
            set(self.root.glob("versions/*/[0-9]*.*")),
            self._version_files_ever(name),
        )
        for digest in digests(of_dataset) - digests(everything - set(of_dataset)):
            (self.root / "manifests" / f"{digest}.json").unlink(missing_ok=True)
            self.path_of_traits(digest).unlink(missing_ok=True)
        self.path_of_corrections(name).unlink(missing_ok=True)
        shutil.rmtree(self.root / "versions" / name, ignore_errors=True)
        shutil.rmtree(self.root / "seen", ignore_errors=True)

    def is_whole(self, version: Version) -> bool:
        """Tell whether a version's record, manifest and any files registered in place are intact."""
        try:
            is_stored = _read_version(self.path_of_version(version)).digest == version.digest
            self._intact_manifest(version.digest)
            self.require_unchanged(version.digest)
        except (BadInput, FileNotFoundError):
            return False
        return is_stored

    def _intact_manifest(self, digest: str) -> Path:
        path = self.root / "manifests" / f"{digest}.json"
        if not path.exists() or file_digest(path) != digest:
            if isinstance(stored_format := read_json_or(path, {"format": 0}).get("format"), int):
                check_format({"format": stored_format}, MANIFEST_FORMAT, path)
            raise DamagedFile(
                f"{path} is damaged or missing.", REGISTER_AGAIN, code="dataset.damaged_file"
            )
        return path

    def manifest(self, digest: str) -> Manifest:
        """Read the manifest with this digest.

        Raises:
            DamagedFile: If it is damaged or missing.
        """
        return _parse_manifest(self._intact_manifest(digest))

    def path_of_traits(self, digest: str) -> Path:
        return self.root / "traits" / f"{digest}.json"

    def path_of_corrections(self, name: str) -> Path:
        return self.root / "corrections" / f"{name}.json"

    def has_bytes_of(self, digest: str) -> bool:
        """Tell whether a version's files are on this machine.

        A version that was registered on a cluster has only its manifest here.
        """
        in_place = self._places(digest).exists()
        files = self.manifest(digest).files.values()
        return in_place or all(self.path_of(file).exists() for file in files)

    def forget_damaged(self, digest: str) -> None:
        """Empty the version's files that are damaged, so that registering its source restores them."""
        for file in self.manifest(digest).files.values():
            path = self.path_of(file)
            if path.exists() and file_digest(path) != file.sha256:
                write_atomically(path, b"", durable=False)
        shutil.rmtree(self.root / "seen", ignore_errors=True)

    def path_of(self, file: File) -> Path:
        return Path(objects.object_path(self.objects, file.sha256))

    def _holds(self, file: File) -> bool:
        return objects.holds(self.objects, *file)

    def _places(self, digest: str) -> Path:
        return self.root / "places" / f"{digest}.json"

    def write_places(self, manifest: Manifest, places: Listing) -> None:
        """Record the paths of the files of a version that is registered in place."""
        names = (name for name in manifest.files if name in places)  # The store has derived files.
        found = {name: [places[name].path, places[name].stamp.hex()] for name in names}
        write_json(self._places(manifest.digest), found)

    def copy_places(self, digest: str, to: str) -> None:
        """Copy the record of paths to another version of the same files."""
        if self._places(digest).exists():
            write_atomically(self._places(to), self._places(digest).read_bytes())

    def paths(self, digest: str) -> Callable[[str], Path]:
        """Build a function from a file's name to its path.

        It refuses a file that has changed in place.
        """
        files = self.manifest(digest).files
        places = read_json(self._places(digest)) if self._places(digest).exists() else {}

        def path(name: str) -> Path:
            if not places or self._holds(files[name]):
                return self.path_of(files[name])
            if name not in places:
                raise DamagedFile(
                    f"{self._places(digest)} is damaged.",
                    REGISTER_AGAIN,
                    code="dataset.damaged_file",
                )
            place, stamp = places[name]
            if os.path.isfile(place) and (
                entry_for(place).stamp.hex() == stamp
                or file_digest(Path(place)) == files[name].sha256
            ):
                return Path(place)
            raise BadInput(
                f"{place} has {'changed' if os.path.exists(place) else 'gone'} since it was "
                "registered with data.copy=false.",
                "Put it back, or register the source again to make a new version.",
                code="dataset.source_changed",
            )

        return path

    def require_unchanged(self, digest: str) -> None:
        """Refuse a version that was registered in place, if one of its files has changed or gone."""
        if self._places(digest).exists():
            paths = self.paths(digest)
            for name in self.manifest(digest).files:
                paths(name)

    def sheet(self, digest: str) -> Path:
        """Return the path of a version's contact sheet. Only versions of images have one."""
        return self.root / "sheets" / f"{digest}.jpg"

    def write_contact_sheet(self, digest: str, content: bytes) -> None:
        write_atomically(self.sheet(digest), content, durable=False)

    def publish(self, name: str, manifest: Manifest, source: str, findings: Findings) -> Version:
        """Return the version with this manifest, and write it if it is new.

        Hold the dataset's lock.
        """
        versions = self.versions(name)
        known = next((found for found in versions if found.digest == manifest.digest), None)
        manifest_path = self.root / "manifests" / f"{manifest.digest}.json"
        if not manifest_path.exists() or file_digest(manifest_path) != manifest.digest:
            write_atomically(manifest_path, manifest.text())
        if known:
            self.path_of_version(known).touch()
            has_counts = "inputs" in known.report
            known = known.model_copy(update=findings.published())
            if not has_counts:  # An earlier release registered it, and reported less.
                write_atomically(self.path_of_version(known), known.model_dump_json(indent=1))
            return known
        sizes = {split: int(manifest.table.splits.is_in([split]).sum()) for split in SPLITS}
        cells, splits = manifest.counts, {split: size for split, size in sizes.items() if size}
        version = Version(
            name=name,
            version=max((int(path.stem) for path in self._version_files_ever(name)), default=0) + 1,
            digest=manifest.digest,
            kind=manifest.kind,
            classes=manifest.classes,
            splits=splits,
            counts={label: {s: cells[label, s] for s in splits} for label in manifest.classes},
            files=len(manifest.files),
            bytes=sum(file.size for file in manifest.files.values()),
            source=source,
            created=datetime.now(timezone.utc),
            skipped=findings.skipped,
            warnings=findings.warnings,
            report=findings.report,
        )
        write_atomically(self.path_of_version(version), version.model_dump_json(indent=1))
        return version

    def make_newest(self, version: Version, source: str) -> Version:
        """Return the dataset's newest version, after giving this content a new number if that has other.

        Hold the dataset's lock.
        """
        if (newest := self.find(version.name)).digest == version.digest:
            self.path_of_version(newest).touch()
            return newest
        number = int(self._version_files_ever(version.name)[-1].stem) + 1
        again = version.model_copy(
            update={"version": number, "source": source, "created": datetime.now(timezone.utc)}
        )
        write_atomically(self.path_of_version(again), again.model_dump_json(indent=1))
        return again

    def lay_out_files(self, digest: str) -> Path:
        """Lay out a version's files under their original names, and return the folder.

        They are read-only copies, and whatever a script has changed there all the same is put
        right. Files that were registered in place are links.
        """
        folder = self.home / "cache" / f"files-{digest[:32]}"
        names = {folder / name: name for name in self.manifest(digest).files}
        files, paths = self.manifest(digest).files, self.paths(digest)
        with self.home.lock(folder.name):
            for path in {path for path in folder.rglob("*") if not path.is_dir()} - set(names):
                path.unlink()
            for path, name in names.items():
                if paths(name) != self.path_of(file := files[name]):
                    (link := scratch_beside(path)).symlink_to(paths(name))
                    link.replace(path)
                elif not _is_untouched(path, file):
                    shutil.copyfile(
                        objects.verify_object(self.path_of(file)), copy := scratch_beside(path)
                    )
                    os.utime(copy, (UNTOUCHED, UNTOUCHED))
                    copy.chmod(0o444)
                    copy.replace(path)
        return folder
