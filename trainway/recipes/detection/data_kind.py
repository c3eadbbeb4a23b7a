"""The kind of data `boxes`: images with a box around each object."""

from trainway.recipes.annotated.data.kind import AnnotatedKind


class BoxesKind(AnnotatedKind):
    """Images with boxes, or with outlines that are read as their bounds."""

    name = cache_prefix = "boxes"
    task, has_masks = "detection", False


KIND = BoxesKind()
