"""Finding the image that a file is named after."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

from trainway.data.formats.label_studio import name_before_upload
from trainway.recipes.annotated.data.names import folder_of, place_of, split_of_path, stem_of

MISSING = "its image is missing"


class Partners:
    """A source's images by their stems, or by another `key`."""

    def __init__(self, images: Iterable[str], key: Callable[[str], str] = stem_of) -> None:
        self._by_stem: dict[str, list[str]] = {}
        for name in images:
            self._by_stem.setdefault(key(name), []).append(name)

    @cached_property
    def _by_stem_before_upload(self) -> dict[str, list[str]]:
        return {name_before_upload(stem): names for stem, names in self._by_stem.items()}

    def find(self, name: str, stem: str | None = None) -> list[str]:
        """List the images that a file may belong to, which is one unless that is missing or unclear.

        Among those with its `stem`, the ones in its own folder come first, then those in a matching
        one, and then any that are not of another split.
        """
        stem, folder = stem_of(name) if stem is None else stem, folder_of(name)
        found = self._by_stem.get(stem, [])
        if not found and stem[8:9] == "-":  # Label Studio's prefix
            found = self._by_stem_before_upload.get(name_before_upload(stem), [])
        split = split_of_path(folder)
        return (
            [one for one in found if folder_of(one) == folder]
            or [one for one in found if place_of(folder_of(one)) == place_of(folder)]
            or [one for one in found if not split or split_of_path(folder_of(one)) in ("", split)]
        )


def only_one(found: list[str]) -> tuple[str | None, str]:
    """Return the one image that `Partners.find` has found, or None and why there is none."""
    if len(found) == 1:
        return found[0], ""
    return None, f"its image could be {found[0]} or {found[1]}" if found else MISSING
