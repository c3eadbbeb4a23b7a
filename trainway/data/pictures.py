"""Taking a source of labelled pictures into the store."""

from __future__ import annotations

from pathlib import Path

from trainway.data import class_folders, idx
from trainway.data.listing import Listing, unwrapped
from trainway.data.manifest import File, Findings, Manifest, Sample, classes_of
from trainway.data.store import Store
from trainway.errors import BadInput
from trainway.inference.image import Unreadable, decode
from trainway.parallel import in_threads
from trainway.progress import Progress
from trainway.spec.model import Data

MAX_UNREADABLE = 0.1
MAX_FILE_BYTES = 2**30


def ingest(
    listing: Listing, data: Data, store: Store, findings: Findings, progress: Progress
) -> Manifest:
    listing = unwrapped(listing)
    if pairs := idx.pairs(listing):
        files = {name: store.keep_file(listing[name]) for pair in pairs.values() for name in pair}
        samples = idx.samples({name: store.path_of(file) for name, file in files.items()})
    else:
        samples = class_folders.samples(listing, findings)
        files = _keep_pictures(samples, listing, store, findings, progress)
        samples = [sample for sample in samples if sample.path in files]
        files |= _keep_companions(samples, listing, store, findings)
    return Manifest("images", files, samples, classes_of(samples, class_folders.LAYOUT))


def _keep_pictures(
    samples: list[Sample], listing: Listing, store: Store, findings: Findings, progress: Progress
) -> dict[str, File]:
    def keep(path: Path) -> File | str:
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                return "over the limit of 1 GiB for a picture"
            content = path.read_bytes()
            decode(content)
        except (Unreadable, OSError) as error:
            return str(getattr(error, "strerror", None) or error)
        return store.keep_bytes(content)

    files, unreadable = {}, []
    results = in_threads(keep, (listing[sample.path] for sample in samples))
    for done, (sample, result) in enumerate(zip(samples, results, strict=True), 1):
        if isinstance(result, File):
            files[sample.path] = result
        else:
            findings.skip(sample.path, result)
            unreadable.append(f"{sample.path} ({result})")
        progress("Checking pictures", done, len(samples))
    if len(unreadable) > max(1, MAX_UNREADABLE * len(samples)):
        raise BadInput(
            f"{len(unreadable)} of {len(samples)} pictures are unreadable, which is over the limit "
            f"of {MAX_UNREADABLE:.0%}: {', '.join(unreadable[:10])}.",
            "Replace, convert or remove them.",
        )
    return files


def _keep_companions(
    samples: list[Sample], listing: Listing, store: Store, findings: Findings
) -> dict[str, File]:
    """Keep the likes of a licence or a table of labels, which lie outside the class folders."""
    picture_folders = {sample.path.rpartition("/")[0] for sample in samples}
    files = {}
    for name, path in listing.items():
        if class_folders.is_picture(name):
            continue
        if name.rpartition("/")[0] in picture_folders:
            findings.skip(name, "not a picture, by its name")
        else:
            files[name] = store.keep_file(path)
    return files
