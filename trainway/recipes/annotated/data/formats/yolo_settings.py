"""Reading Ultralytics' `data.yaml`: a YOLO dataset's classes, and where its splits are."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from typing import Any

from trainway.core.errors import BadInput
from trainway.data.sources.listing import split_of_folder
from trainway.recipes.annotated.data.exports import MALFORMED, to_name
from trainway.recipes.annotated.data.names import folder_of, split_of_path
from trainway.recipes.annotated.data.source import Source
from trainway.spec import yaml_text

HAS_NAMES = re.compile(r"""^[\s{]*["']?names["']?\s*:""", re.M)
USUAL_NAMES = ("data", "dataset")


@dataclass(frozen=True)
class Settings:
    """One `data.yaml`.

    Attributes:
        names: The classes by their numbers.
        paths: By split, the folders, lists and images as they are written.
        root: The value of `path`, which those start from.
        keypoint_values: How many numbers follow each box, if the labels are poses.
    """

    file: str
    names: dict[int, str]
    paths: dict[str, list[str]]
    root: str = ""
    keypoint_values: int = 0


def find_settings(source: Source) -> list[Settings]:
    """Read the one file of settings in each folder that has any.

    Raises:
        BadInput: If one is not valid, or a folder has several that differ and none is `data.yaml`.
    """
    by_folder: dict[str, list[str]] = {}
    for name in source.named(".yaml", ".yml"):
        if HAS_NAMES.search(source.head(name).replace("\r", "\n")):
            by_folder.setdefault(folder_of(name), []).append(name)
    found = []
    for names in by_folder.values():
        usual = [n for n in names if posixpath.basename(n).lower().split(".")[0] in USUAL_NAMES]
        first, *others = (_read(source, name) for name in usual[:1] or names)
        for other in others:
            if (other.names, other.paths) != (first.names, first.paths):
                raise BadInput(
                    f"{first.file} and {other.file} give different classes or splits.",
                    "Call the right one data.yaml.",
                    code="annotation.several_settings",
                )
        found.append(first)
    return found


def _read(source: Source, name: str) -> Settings:
    advice = "It needs `names`, as a list or by number, and a path for each split."
    try:
        if source.listing[name].size > yaml_text.MAX_BYTES:
            raise ValueError("too large")
        tree = yaml_text.parse(source.text(name), name)
        names = tree["names"]
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        points, dimensions = map(int, tree.get("kpt_shape") or (0, 0))
        return Settings(
            name,
            {int(number): to_name(label) for number, label in pairs},
            {
                split: _paths(value)
                for key, value in tree.items()
                if (split := split_of_folder(key))
            },
            str(tree.get("path") or ""),
            points * dimensions,
        )
    except BadInput as error:
        raise BadInput(error.cause, error.advice, code="annotation.invalid_settings") from error
    except MALFORMED as error:
        cause = f"{name} does not describe a YOLO dataset."
        raise BadInput(cause, advice, code="annotation.invalid_settings") from error


def _paths(value: Any) -> list[str]:
    return [str(one) for one in (value if isinstance(value, list) else [value]) if one]


def locate(written: str, settings: Settings, places: dict[str, str]) -> str | None:
    """Find the file or folder that a path in the settings means, among `places` by their folded case.

    Such paths are often another machine's, so leading folders are dropped until one fits. A folder
    that names a split stays, or a missing `valid/images` would become `images`.
    """
    path = posixpath.join(*(one.replace("\\", "/") for one in (settings.root, written)))
    parts = [part for part in path.casefold().split("/") if part not in ("", ".", "..")]
    folder = folder_of(settings.file).casefold()
    for start in range(len(parts)):
        rest = "/".join(parts[start:])
        if split_of_path(rest) != split_of_path(written.replace("\\", "/")) and start:
            continue
        for place in (posixpath.join(folder, rest), rest):
            if place in places:
                return places[place]
        if len(below := [place for place in places if place.endswith(f"/{rest}")]) == 1:
            return places[below[0]]
    return None
