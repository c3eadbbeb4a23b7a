"""Taking a source into the store as it is, for a script that reads it in its own way."""

from __future__ import annotations

from trainway.core.errors import BadInput
from trainway.data.sources.listing import Listing
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import Manifest


def ingest(listing: Listing, context: IngestContext) -> Manifest:
    if not listing:
        raise BadInput("The source holds no files.")
    return Manifest("files", context.keep(listing))
