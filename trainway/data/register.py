"""Turning a source into a dataset version."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from trainway.data import any_files, class_folders, idx, pictures, sources, splits, texts
from trainway.data.listing import Listing
from trainway.data.manifest import Findings, Manifest, Sample
from trainway.data.store import Store, Version
from trainway.errors import BadInput
from trainway.files import digest_of, read_json, write_json
from trainway.home import Home
from trainway.progress import Progress, silent
from trainway.spec.fields import DATASET_VERSION
from trainway.spec.model import Data

KINDS: dict[str, Callable[[Listing, Data, Store, Findings, Progress], Manifest]] = {
    "images": pictures.ingest,
    "text": texts.ingest,
    "files": any_files.ingest,
}


def register(
    home: Home, name: str, data: Data, kind: str | None = None, progress: Progress = silent
) -> Version:
    """The version that holds this source's content, which is new only if the content is.

    Without a `kind`, the names of its files decide.
    """
    store = Store(home)
    if isinstance(data.source, str) and DATASET_VERSION.fullmatch(data.source):
        version = store.find(data.source)
        if kind not in (None, "files", version.kind):  # any version can be read as files
            raise BadInput(f"{data.source} holds {version.kind}, and this recipe needs {kind}.")
        return version
    findings = Findings()
    source = sources.fetch(data.source, home / "downloads", findings, progress)
    with home.lock(f"dataset-{name}"):
        key = digest_of([name, kind, data.model_dump(), source.fingerprint(), vars(findings)])
        seen = store.root / "seen" / f"{key}.json"
        if seen.exists():
            return Version.model_validate(read_json(seen))
        with source.opened(home / "scratch", findings, progress) as listing:
            manifest = KINDS[kind or _kind_of(listing)](listing, data, store, findings, progress)
        if data.label and manifest.kind == "images":
            raise BadInput(
                "Pictures take their label from their folder, so there is no label column."
            )
        if manifest.samples:
            manifest = _with_held_out_split(manifest, store, name, data.val_fraction, findings)
            findings.warnings += _missing_classes(manifest) + _repeats(manifest)
        origin = data.source if isinstance(data.source, str) else " ".join(data.source)
        version = store.publish(name, manifest, origin, findings)
        write_json(seen, version.model_dump(mode="json"))
        return version


def _kind_of(listing: Listing) -> str:
    if any(class_folders.is_picture(name) or idx.IMAGES.fullmatch(name) for name in listing):
        return "images"
    return "text" if any(map(texts.is_text, listing)) else "files"


def _with_held_out_split(
    manifest: Manifest, store: Store, name: str, fraction: float, findings: Findings
) -> Manifest:
    if any(sample.split != "train" for sample in manifest.samples):
        return manifest
    earlier = [version.digest for version in store.versions(name)]
    samples = splits.assign(manifest, map(store.manifest, earlier), fraction)
    share = sum(sample.split == "val" for sample in samples) / len(samples)
    if share in (0, 1):
        advice = "Samples keep their side from earlier versions: use a new name to split afresh."
        raise BadInput(
            f"No sample is left for {'training' if share else 'evaluation'}.",
            advice if earlier else "A class needs at least two different samples.",
        )
    if earlier and abs(share - fraction) > 0.05:
        findings.warnings.append(
            f"{share:.0%} of the samples are held out, not {fraction:.0%}, because each keeps the "
            "side that it had in earlier versions."
        )
    return replace(manifest, samples=samples)


def _missing_classes(manifest: Manifest) -> list[str]:
    present: dict[str, set[str]] = {}
    for sample in manifest.samples:
        present.setdefault(sample.split, set()).add(sample.label)
    return [
        f"{split} has no sample of {', '.join(absent)}."
        for split, labels in sorted(present.items())
        if (absent := [label for label in manifest.classes if label not in labels])
    ]


def _repeats(manifest: Manifest) -> list[str]:
    first: dict[str, Sample] = {}
    leaked, disputed = [], []
    for sample in sorted(manifest.samples, key=lambda sample: sample.split != "train"):
        twin = first.setdefault(manifest.content_of(sample), sample)
        if twin.split == "train" != sample.split:
            leaked.append(f"{sample.id} and {twin.id}")
        if twin.label != sample.label:
            disputed.append(f"{sample.id} and {twin.id}")
    kinds = {"Held-out samples that are in train too": leaked, "Samples with two labels": disputed}
    return [
        f"{what}: {len(pairs):,}, such as {pairs[0]}." for what, pairs in kinds.items() if pairs
    ]
