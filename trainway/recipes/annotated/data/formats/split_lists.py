"""Reading which images are in which split: from `data.yaml`, VOC's `ImageSets`, or lists like `train.txt`."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from trainway.data.sources.listing import SPLIT_NAMES
from trainway.recipes.annotated.data.formats.yolo_settings import find_settings, locate
from trainway.recipes.annotated.data.names import folder_of
from trainway.recipes.annotated.data.source import Source

BOTH = "trainval"
LIST_NAME = re.compile(
    rf"(?:\d{{4}}_)?({BOTH}|{'|'.join(SPLIT_NAMES)})[ _-]?(?:list|images|files|ids|set|split)?[ _-]?\d*\.txt"
)
OF_OTHER_TASKS = ("imagesets/action", "imagesets/layout")


@dataclass
class Listed:
    """The images of each split, which may overlap, and the files that say so.

    Attributes:
        unmatched: Describes each held-out list with lines that name no image.
    """

    images: dict[str, set[str]] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)
    unmatched: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_list(self, name: str, split: str, source: Source) -> None:
        found = [_image_in(line, name, source) for _, line in source.lines(name)]
        self.images.setdefault(split, set()).update(filter(None, found))
        self.files.add(name)
        if lost := found.count(None):
            text = f"{lost:,} of the {len(found):,} lines of {name} name no single image"
            self.warnings.append(f"{text}.")
            if split not in ("train", BOTH):
                self.unmatched.append(text)


def _image_in(line: str, name: str, source: Source) -> str | None:
    """Find the image that a line names. The line may go on with its mask."""
    cells = (line, re.split(r"[\s,;]", line)[0])
    return next(
        filter(None, (source.find_image(cell.strip("\"'"), name)[0] for cell in cells)), None
    )


def from_settings(source: Source) -> Listed:
    """Read the splits that Ultralytics' settings give, as folders, lists or single images."""
    listed, by_folder = Listed(), dict[str, list[str]]()
    if not (all_settings := find_settings(source)):
        return listed
    for name in source.images:
        for folder in _folders_above(name):
            by_folder.setdefault(folder, []).append(name)
    by_folder |= {name: [name] for name in source.images}
    places = {place.casefold(): place for place in (*by_folder, *source.named(".txt"))}
    for settings in all_settings:
        listed.files.add(settings.file)
        for split, written in ((s, one) for s, some in settings.paths.items() for one in some):
            if (place := locate(written, settings, places)) in by_folder:
                listed.images.setdefault(split, set()).update(by_folder[str(place)])
            elif place:
                listed.add_list(place, split, source)
            elif split != "test":  # Roboflow names a test split even if there is none.
                listed.warnings.append(f"{settings.file} names {written}, which the source lacks.")
    return listed


def _folders_above(name: str) -> Iterator[str]:
    while name := folder_of(name):
        yield name


def from_lists(source: Source, for_masks: bool) -> Listed:
    """Read the lists that are named after splits. VOC has one set of them for boxes, and one for masks."""
    splits = {
        name: SPLIT_NAMES.get(match[1], BOTH)
        for name in source.named(".txt")
        if (match := LIST_NAME.fullmatch(posixpath.basename(name).lower()))
        and not (source.partners.find(name) or folder_of(name).lower().endswith(OF_OTHER_TASKS))
    }
    own = "imagesets/segmentation" if for_masks else "imagesets/main"
    listed = Listed()
    for name in [name for name in splits if folder_of(name).lower().endswith(own)] or splits:
        listed.add_list(name, splits[name], source)
    return listed
