"""The manifest: the files, samples and classes that a dataset version consists of."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypedDict

import numpy as np

from trainway.core.errors import BadInput, suggest
from trainway.core.files import check_format
from trainway.data.formats.text_lines import UNICODE_OR_WESTERN
from trainway.data.labels import tags
from trainway.data.store.samples import CHUNK, Sample, SampleTable

FORMAT = 1
SPLITS = ("train", "val", "test")


class File(NamedTuple):
    """A stored file's digest and size."""

    sha256: str
    size: int


class ManifestColumns(TypedDict, total=False):
    """How a version's tables, texts or deep images are read. It is part of the digest.

    A new kind of data declares keys of its own in a subclass. A manifest stores every key.
    """

    task: str
    has_targets: bool  # Each label only lists the classes that occur in the sample's real target.
    encoding: str  # `data.encoding`, if it is set
    encodings: dict[str, str]  # by file, those detected that are not Unicode or Windows-1252
    missing: list[str]  # `data.missing`, if it is set
    levels: list[float]  # the values that become black and white in deep images
    # The names of columns.
    label: str
    text: str
    prompt: str
    completion: str
    messages: str
    # Tables.
    features: dict[str, str]  # each column's kind
    styles: dict[str, dict[str, str]]  # by file and column, how numbers or dates are written
    cased: list[str]  # the features whose categories keep their letter case
    time: dict[str, str]  # the column that orders the rows, with its kind


class StoredManifest(TypedDict):
    """A manifest as JSON, with each file and sample as a list of its fields."""

    format: int
    kind: str
    classes: list[str]
    columns: ManifestColumns
    files: Mapping[str, Sequence[Any]]
    samples: Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Manifest:
    """A dataset version's files, samples and classes.

    Its digest identifies the version's content.
    """

    kind: str
    files: dict[str, File]
    samples: Sequence[Sample] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    columns: ManifestColumns = field(default_factory=ManifestColumns)

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.text():
            digest.update(chunk.encode())
        return digest.hexdigest()

    def text(self) -> Iterator[str]:
        """Yield the manifest's JSON in chunks, since all at once would double its memory."""
        dump = partial(json.dumps, separators=(",", ":"))
        yield dump(replace(self, files={}, samples=[]).to_json()).removesuffix('{},"samples":[]}')
        names = sorted(self.files)
        for start in range(0, len(names) or 1, CHUNK):
            files = {name: self.files[name] for name in names[start : start + CHUNK]}
            yield ("," if start else "{") + dump(files)[1:-1]
        yield '},"samples":['
        for start in range(0, len(self.samples), CHUNK):
            yield ("," if start else "") + dump(_short(self.samples[start : start + CHUNK]))[1:-1]
        yield "]}"

    @cached_property
    def table(self) -> SampleTable:
        """The samples by column."""
        return SampleTable.of(self.samples)

    @cached_property
    def contents(self) -> np.ndarray:
        """Each sample's `content_of`, as bytes."""
        if (self.table.contents != b"").all():
            return self.table.contents
        return np.array([self.content_of(sample).encode() for sample in self.samples], bytes)

    @cached_property
    def counts(self) -> Counter[tuple[str, str]]:
        """The number of samples by label and split. A multi-label one counts for each of its labels."""
        return _count_labels(self.table, self.has_tags)

    @property
    def levels(self) -> list[float] | None:
        """The values that become black and white in its images of more than 8 bits."""
        return self.columns.get("levels")

    @property
    def is_multi_label(self) -> bool:
        return self.columns.get("task") == tags.TASK

    @property
    def has_targets(self) -> bool:
        """Whether its labels only sum up targets that its kind of data stores."""
        return self.columns.get("has_targets", False)

    @property
    def has_tags(self) -> bool:
        """Whether each label is a list of classes."""
        return self.is_multi_label or self.has_targets

    def encoding_of(self, name: str) -> str:
        """Return the encoding in which one of its files was read."""
        detected = self.columns.get("encodings", {})
        return self.columns.get("encoding") or detected.get(name, UNICODE_OR_WESTERN)

    def by_label(self) -> Sequence[Sample]:
        """List the samples, with a multi-label one once for each of its labels."""
        return once_for_each_tag(self.samples) if self.has_tags else self.samples

    def select(self, splits: Collection[str], without: Collection[str] = ()) -> list[Sample]:
        """Return the samples of these splits, but for those whose ids are in `without`."""
        left_out = set(without)
        return [s for s in self.samples if s.split in splits and s.id not in left_out]

    def content_of(self, sample: Sample) -> str:
        """Return the digest that identifies a sample whatever its file is called."""
        sha256 = self.files[sample.path].sha256
        return sample.content or (sha256 if sample.row is None else f"{sha256}#{sample.row}")

    def to_json(self) -> StoredManifest:
        return {
            "format": FORMAT,
            "kind": self.kind,
            "classes": self.classes,
            "columns": self.columns,
            "files": self.files,
            "samples": _short(self.samples),
        }

    @classmethod
    def from_json(cls, stored: StoredManifest) -> Manifest:
        check_format(dict(stored), FORMAT, "The dataset's manifest")
        files = {path: File(*entry) for path, entry in stored["files"].items()}
        samples = [Sample(*entry) for entry in stored["samples"]]
        return cls(stored["kind"], files, samples, stored["classes"], stored.get("columns", {}))


def _short(samples: Sequence[Sample]) -> list[Any]:
    """Drop the samples' last fields where those are empty, as they are stored."""
    shortened: list[Any] = []
    for sample in samples:
        if sample.group:
            shortened.append(sample)
        else:
            shortened.append(sample[:5] if sample.content else sample[:4])
    return shortened


def _count_labels(samples: Sequence[Sample], multi_label: bool) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for (label, split), count in SampleTable.of(samples).count_labels().items():
        for one in tags.tags_of(label) if multi_label else [label]:
            counts[one, split] += count
    return counts


def once_for_each_tag(samples: Sequence[Sample]) -> list[Sample]:
    """Repeat each multi-label sample once for each of its tags."""
    return [sample._replace(label=tag) for sample in samples for tag in tags.tags_of(sample.label)]


def classes_of(
    samples: Sequence[Sample], advice: str = "", held_out: bool = False, multi_label: bool = False
) -> list[str]:
    """List the classes in the order of their numbers.

    The training split decides, so a class that is missing elsewhere shifts no label.

    Raises:
        BadInput: If training has fewer than two classes, or lacks one that is held out.
    """
    counts = _count_labels(samples, multi_label)
    if held_out and counts:
        return sorted({label for label, _ in counts})
    present = {split: [label for label, one in counts if one == split] for split in SPLITS}
    numbered = all(label.isdecimal() for label in present["train"])
    classes = sorted(present["train"], key=lambda label: (int(label) if numbered else 0, label))
    if len(classes) < 2:
        found = f"only the class {classes[0]}" if classes else "no class"
        raise BadInput(
            f"The training data has {found}, and needs two.", advice, code="label.too_few_classes"
        )
    for split in ("val", "test"):
        for label in sorted(set(present[split]) - set(classes)):
            if not multi_label and tags.look_like_lists({label, *classes}):
                cause = f"The label {label} is in {split} but not in train, and looks like a list."
                raise BadInput(cause, tags.ADVICE, code="label.looks_like_list")
            raise BadInput(
                f"The class {label} is in {split} but not in train, so no model could predict it.",
                f"Add it to train, rename it or remove it. {suggest(label, classes)}",
                code="label.class_not_in_train",
            )
    return classes
