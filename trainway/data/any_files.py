"""Taking a source into the store as it is, for a script that reads it in its own way."""

from __future__ import annotations

from trainway.data.listing import Listing
from trainway.data.manifest import Findings, Manifest
from trainway.data.store import Store
from trainway.errors import BadInput
from trainway.parallel import in_threads
from trainway.progress import Progress
from trainway.spec.model import Data


def ingest(
    listing: Listing, data: Data, store: Store, findings: Findings, progress: Progress
) -> Manifest:
    if not listing:
        raise BadInput("The source holds no files.")
    files = {}
    for name, file in zip(listing, in_threads(store.keep_file, listing.values()), strict=True):
        files[name] = file
        progress("Copying files", len(files), len(listing))
    return Manifest("files", files)
