"""What a worker does with each file: digest it, check an image, and put it in the store."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import shutil
from pathlib import Path

from trainway.core.errors import DamagedFile
from trainway.core.files import file_digest, scratch_beside, write_atomically

MAX_IMAGE_BYTES = 2**30
THUMBNAIL_SIDE = 8

# An image's width, height and thumbnail, and for more than 8 bits the JSON of its `ValueRange`.
ImageSummary = tuple[int, int, bytes, str | None]
Inspected = tuple[str, int, ImageSummary | None]  # a file's digest and size


def object_path(objects: str, sha256: str) -> str:
    return f"{objects}/{sha256[:2]}/{sha256}"


def holds(objects: str, sha256: str, size: int) -> bool:
    try:
        return os.stat(object_path(objects, sha256)).st_size == size
    except FileNotFoundError:
        return False


def verified(path: Path, content: bytes | None = None) -> Path:
    """The path, once a file of the store is seen to have the digest that it is named by.

    `content` spares reading it again. A file that was registered in place is checked by its stamp.
    """
    if path.parent.parent.name == "objects" and len(path.name) == 64:
        found = file_digest(path) if content is None else hashlib.sha256(content).hexdigest()
        if found != path.name:
            advice = "Register the dataset's source again, which restores it."
            raise DamagedFile(f"{path}, a file of the dataset, is damaged.", advice)
    return path


def image_bytes(path: str) -> bytes:
    if os.stat(path).st_size > MAX_IMAGE_BYTES:
        raise OSError(errno.EFBIG, "over the limit of 1 GiB for an image")
    return Path(path).read_bytes()


def inspect_images(
    files: list[tuple[str, bool]], objects: str | None, trusting: bool
) -> list[Inspected | str]:
    """Each file comes with whether it is Trainway's own. A text says why one is unreadable.

    If `trusting`, an image that the store holds is not decoded again.
    """
    from PIL import Image  # noqa: PLC0415 (start-up time)

    from trainway.recipes.image import inference as decoder  # noqa: PLC0415 (start-up time)
    from trainway.recipes.image.data.levels import range_of  # noqa: PLC0415 (start-up time)

    results: list[Inspected | str] = []
    for path, own in files:
        try:
            content = image_bytes(path)
            sha256 = hashlib.sha256(content).hexdigest()
            held = objects is not None and holds(objects, sha256, len(content))
            image = None if held and trusting else decoder.decode(content)
            values = decoder.deep_values(content) if image else None
        except (decoder.Unreadable, OSError) as error:
            results.append(str(getattr(error, "strerror", None) or error))
            continue
        if objects and not held and not (own and _linked(path, objects, sha256)):
            write_atomically(Path(object_path(objects, sha256)), content, durable=False)
        seen = None
        if image:
            thumbnail = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX)
            value_range = None if values is None else json.dumps(range_of(values))
            seen = image.width, image.height, thumbnail.tobytes(), value_range
        results.append((sha256, len(content), seen))
    return results


def inspect_files(files: list[tuple[str, bool]], objects: str | None) -> list[Inspected | str]:
    results: list[Inspected | str] = []
    for path, own in files:
        try:
            sha256, size = file_digest(Path(path)), os.stat(path).st_size
        except OSError as error:
            results.append(error.strerror or str(error))
            continue
        held = not objects or holds(objects, sha256, size)
        if objects and not held and not (own and _linked(path, objects, sha256)):
            sha256, size = _copied(path, objects)
        results.append((sha256, size, None))
    return results


def _linked(path: str, objects: str, sha256: str) -> bool:
    """What Trainway has downloaded or unpacked is never changed in place, so it needs no copy."""
    os.makedirs(f"{objects}/{sha256[:2]}", exist_ok=True)
    try:
        os.link(path, object_path(objects, sha256))
    except OSError:
        return False
    return True


def _copied(path: str, objects: str) -> tuple[str, int]:
    """The copy is what is digested, in case the original changes."""
    scratch = scratch_beside(Path(objects, "incoming"))
    try:
        shutil.copyfile(path, scratch)
        sha256, size = file_digest(scratch), scratch.stat().st_size
        os.makedirs(f"{objects}/{sha256[:2]}", exist_ok=True)
        scratch.replace(object_path(objects, sha256))
    finally:
        scratch.unlink(missing_ok=True)
    return sha256, size
