"""What the names of a source's folders and files say about their role and their split."""

from __future__ import annotations

import posixpath
import re
from functools import lru_cache

from trainway.data.sources.listing import SPLIT_NAMES
from trainway.recipes.image.data.image_files import IMAGE_SUFFIX

MASK_WORD = re.compile(
    r"masks?|labels?|annot(?:ation)?s?|segmentations?(?:class)?|ground[ _-]?truths?|trimaps?"
    r"|(?<![a-z])(?:anns?|gts?|segs?|seg[ _-]?maps?|semantic|targets?)(?![a-z])"
)
IMAGE_WORD = re.compile(
    r"(?:jpe?g|png)?images?|imgs?|(?<![a-z])(?:photos?|inputs?|originals?|rgb|frames?)(?![a-z])"
)
OTHER_WORD = re.compile(r"(?<![a-z])(?:xmls?|txts?|dir|data|files)(?![a-z])")
AROUND_A_SPLIT = re.compile(r"^obj|\d+|(?:data)?set$|data$|split$")


@lru_cache(maxsize=4096)
def subject_of(folder: str) -> str:
    """Reduce one folder's name to what is not its role, as `train` for `Train_Images` and `trainannot`."""
    text = OTHER_WORD.sub("", IMAGE_WORD.sub("", MASK_WORD.sub("", folder.casefold())))
    text = re.sub(r"[\W_]", "", text)
    return SPLIT_NAMES.get(text, text)


@lru_cache(maxsize=4096)
def place_of(folder: str) -> tuple[str, ...]:
    """Reduce a folder's path so that images and their annotations have the same, as in `labels/train`."""
    return tuple(filter(None, map(subject_of, folder.split("/"))))


@lru_cache(maxsize=4096)
def split_of_path(folder: str) -> str:
    """Return the split that a folder's path names last, as in `images/train2017`, or else ""."""
    words = (AROUND_A_SPLIT.sub("", subject) for subject in reversed(place_of(folder)))
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")


def split_of_file(name: str) -> str:
    """Return the split that a file like `instances_val2017.json`, or else its folder, names."""
    folder, base = posixpath.split(name)
    splits = {SPLIT_NAMES.get(word, "") for word in re.findall("[a-z]+", base.lower())} - {""}
    if "train" in splits:
        return "train" if len(splits) == 1 else ""
    return min(splits, default="") or split_of_path(folder)  # COCO's test-dev is a test split.


def stem_of(name: str) -> str:
    """Return a file's name without its folder, its suffixes and its letter case, as `a` for `x/A.jpg.txt`."""
    return IMAGE_SUFFIX.sub("", posixpath.splitext(name.rpartition("/")[2])[0]).casefold()


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]
