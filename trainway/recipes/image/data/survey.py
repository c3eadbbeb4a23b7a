"""What the summaries of a source's images show as a whole: levels, sizes and near-duplicates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import File, ManifestColumns
from trainway.data.store.samples import Sample
from trainway.recipes.image.data import levels, near_duplicates
from trainway.recipes.image.data.summaries import ImageSummary


def levels_entry(summaries: Iterable[ImageSummary], context: IngestContext) -> ManifestColumns:
    """Return the manifest's entry for the values that are black and white in images of over 8 bits.

    It is empty if the format's full range is used, which is the default.
    """
    ranges = [one.value_range for one in summaries if one.value_range]
    if chosen := levels.choose(ranges, context.data):
        context.report["levels"] = chosen
        return {"levels": chosen}
    return {}


def note_duplicates_and_sizes(
    samples: Sequence[Sample],
    files: Mapping[str, File],
    summaries: Iterable[ImageSummary],
    context: IngestContext,
    confirm: near_duplicates.Confirm = dict,
) -> None:
    """Give the context the samples' near-duplicates, traits and sizes, from a summary of each."""
    sizes, thumbnails = near_duplicates.stack_summaries(summaries, len(samples))
    context.traits |= near_duplicates.as_traits(sizes, thumbnails)
    for number, first in confirm(near_duplicates.find_copies(sizes, thumbnails)).items():
        context.near_duplicates[samples[number].id] = files[samples[first].path].sha256
    context.report["sizes"] = {
        "width": near_duplicates.spread(sizes[:, 0]),
        "height": near_duplicates.spread(sizes[:, 1]),
    }
