"""Dataset versions, and the bytes that they keep."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path

from pydantic import BaseModel

from trainway.data.manifest import SPLITS, File, Findings, Manifest
from trainway.errors import BadInput, suggest
from trainway.files import (
    check_format,
    file_digest,
    read_json,
    scratch_beside,
    write_atomically,
)
from trainway.home import Home

FORMAT = 1
UNTOUCHED = 10**9  # the modification time of a copy that is as it was made


class Version(BaseModel):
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

    @property
    def reported_split(self) -> str:
        return "test" if "test" in self.splits else "val"


class Store:
    """Files are kept once, under their digest, however many versions hold them."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.root = home / "datasets"

    def names(self) -> list[str]:
        return sorted({path.parent.name for path in self.root.glob("versions/*/*.json")})

    def versions(self, name: str) -> list[Version]:
        """Oldest first."""
        paths = (self.root / "versions" / name).glob("[0-9]*.json") if name in self.names() else []
        stored = [check_format(read_json(path), FORMAT, path) for path in paths]
        return sorted(map(Version.model_validate, stored), key=lambda found: found.version)

    def find(self, reference: str) -> Version:
        """The version called `NAME:VERSION`; `NAME` and `NAME:latest` are the newest."""
        name, _, number = reference.partition(":")
        versions = {str(found.version): found for found in self.versions(name)}
        if not versions:
            advice = suggest(name, self.names()) or "Add one with `trainway data register`."
            raise BadInput(f"No dataset is called {name}.", advice)
        if number in ("", "latest"):
            return list(versions.values())[-1]
        if number not in versions:
            raise BadInput(f"{name} has no version {number}.", f"It has {', '.join(versions)}.")
        return versions[number]

    def manifest(self, digest: str) -> Manifest:
        return Manifest.from_json(read_json(self.root / "manifests" / f"{digest}.json"))

    def trained_on(self, earlier: str, version: Version) -> int:
        """How many of the samples that `version` is scored on were in `train` of the digest `earlier`."""
        if earlier == version.digest or not (self.root / "manifests" / f"{earlier}.json").exists():
            return 0
        old, new = self.manifest(earlier), self.manifest(version.digest)
        seen = {old.content_of(sample) for sample in old.samples if sample.split == "train"}
        return sum(
            new.content_of(s) in seen for s in new.samples if s.split == version.reported_split
        )

    def has_bytes_of(self, digest: str) -> bool:
        """A version that was registered on a cluster has only its manifest here."""
        return all(map(self._holds, self.manifest(digest).files.values()))

    def path_of(self, file: File) -> Path:
        return self.root / "objects" / file.sha256[:2] / file.sha256

    def keep_bytes(self, content: bytes) -> File:
        file = File(hashlib.sha256(content).hexdigest(), len(content))
        if not self._holds(file):
            write_atomically(self.path_of(file), content, durable=False)
        return file

    def keep_file(self, path: Path) -> File:
        """For files of any size. The copy is what is digested, in case the original changes."""
        scratch = scratch_beside(self.root / "objects" / "incoming")
        try:
            shutil.copyfile(path, scratch)
            file = File(file_digest(scratch), scratch.stat().st_size)
            if not self._holds(file):
                self.path_of(file).parent.mkdir(exist_ok=True)
                scratch.replace(self.path_of(file))
        finally:
            scratch.unlink(missing_ok=True)
        return file

    def _holds(self, file: File) -> bool:
        path = self.path_of(file)
        return path.exists() and path.stat().st_size == file.size

    def publish(self, name: str, manifest: Manifest, source: str, findings: Findings) -> Version:
        """The version with this manifest, new if there is none. Hold the dataset's lock."""
        versions = self.versions(name)
        known = next((found for found in versions if found.digest == manifest.digest), None)
        if known:
            return known.model_copy(update=vars(findings))
        sizes = Counter(sample.split for sample in manifest.samples)
        cells = Counter((sample.label, sample.split) for sample in manifest.samples)
        splits = {split: sizes[split] for split in SPLITS if sizes[split]}
        version = Version(
            name=name,
            version=versions[-1].version + 1 if versions else 1,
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
        )
        stored = json.dumps(manifest.to_json(), separators=(",", ":"))
        write_atomically(self.root / "manifests" / f"{manifest.digest}.json", stored)
        path = self.root / "versions" / name / f"{version.version}.json"
        write_atomically(path, version.model_dump_json(indent=1))
        return version

    def original_layout(self, digest: str) -> Path:
        """A folder with the version's files under their own names. They are read-only copies,
        and whatever a script has changed there all the same is put right."""
        folder = self.home / "cache" / f"files-{digest[:32]}"
        files = {folder / name: file for name, file in self.manifest(digest).files.items()}
        with self.home.lock(folder.name):
            for path in {path for path in folder.rglob("*") if not path.is_dir()} - set(files):
                path.unlink()
            for path, file in files.items():
                if not path.exists() or (path.stat().st_size, path.stat().st_mtime) != (
                    file.size,
                    UNTOUCHED,
                ):
                    shutil.copyfile(self.path_of(file), copy := scratch_beside(path))
                    os.utime(copy, (UNTOUCHED, UNTOUCHED))
                    copy.chmod(0o444)
                    copy.replace(path)
        return folder
