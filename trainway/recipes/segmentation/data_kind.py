"""The kind of data `masks`: images with a class for each pixel."""

from trainway.recipes.annotated.data.kind import AnnotatedKind


class MasksKind(AnnotatedKind):
    """Images with mask files, or with outlines that are drawn into one mask."""

    name = cache_prefix = "masks"
    task, has_masks = "segmentation", True


KIND = MasksKind()
