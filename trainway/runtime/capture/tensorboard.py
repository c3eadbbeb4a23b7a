"""Scalars and images in TensorBoard's event files, from torch, tensorboardX, Keras and what builds on them."""

from __future__ import annotations

import importlib
import os
import struct
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trainway.runtime.capture.images import MAX_IMAGE_BYTES, Images
from trainway.runtime.capture.points import SPLITS, Point, UnreadableLog

# A record is its length and a checksum, an `Event`, and another checksum. TensorBoard's own reader
# checksums every image in pure Python, so records are framed here, and its classes decode them.
HEADER, CHECKSUM_BYTES = struct.Struct("<QI"), 4
MAX_RECORD_BYTES = 2 * MAX_IMAGE_BYTES  # A larger one is not read.
SUFFIXES = {b"\x89PN": ".png", b"\xff\xd8\xff": ".jpg", b"GIF": ".gif"}  # by an image's first bytes
FLOAT, DOUBLE = 1, 2  # TensorFlow's numbers for these types
KERAS_PREFIXES = {"train": "", "validation": "val_"}


def is_event_file(name: str) -> bool:
    return "tfevents" in name and not name.endswith(".profile-empty")


@cache
def _event_class() -> Any:
    """Import the protobuf class `Event`, from whichever package the script has written its files with."""
    for package in ("tensorboard.compat", "tensorboardX"):
        if find_spec(package.partition(".")[0]):
            return importlib.import_module(f"{package}.proto.event_pb2").Event
    raise UnreadableLog("that takes the package tensorboard, which the job's environment lacks")


class EventFile:
    """A reader of one growing TensorBoard event file."""

    source = "tensorboard"

    def __init__(self, path: str, is_old: bool, images: Images | None = None) -> None:
        self.path, self.images = Path(path), images
        self._offset = os.path.getsize(path) if is_old else 0
        self._names: dict[str, str] = {}

    def read(self) -> Iterator[Point]:
        """Yield the new points. A record that is half written waits for the next call."""
        size = self.path.stat().st_size
        if size <= self._offset:
            return
        with self.path.open("rb") as file:
            while self._offset + HEADER.size <= size:
                file.seek(self._offset)
                length, _ = HEADER.unpack(file.read(HEADER.size))
                end = self._offset + HEADER.size + length + CHECKSUM_BYTES
                if end > size:
                    return
                self._offset = end
                if length <= MAX_RECORD_BYTES and (point := self._point(file.read(length))):
                    yield point

    def _point(self, record: bytes) -> Point | None:
        event_class = _event_class()
        from google.protobuf.message import DecodeError  # noqa: PLC0415 (comes with TensorBoard)

        try:
            event = event_class.FromString(record)
        except DecodeError:
            raise UnreadableLog("one of its records is damaged") from None
        values = {}
        for value in event.summary.value:
            self._keep_images(value, event.step)
            number = _scalar(value)
            # Lightning writes this placeholder for TensorBoard's page of hyperparameters.
            if number is not None and (value.tag, number) != ("hp_metric", -1):
                if value.tag not in self._names:
                    self._names[value.tag] = _metric_name(value.tag, self.path.parent)
                values[self._names[value.tag]] = number
        return Point(event.step, values, event.wall_time) if values else None

    def _keep_images(self, value: Any, step: int) -> None:
        if value.HasField("image"):
            encoded = [value.image.encoded_image_string]
        elif value.metadata.plugin_data.plugin_name == "images":  # TensorFlow's, after their size
            encoded = value.tensor.string_val[2:]
        else:
            return
        for index, content in enumerate(encoded):
            if self.images and (suffix := SUFFIXES.get(content[:3])):
                tag = _metric_name(value.tag, self.path.parent)
                tag += f"/{index}" if len(encoded) > 1 else ""
                self.images.add_logged(tag, step, content, suffix)
                self.images.sources.add(str(self.path))


def _scalar(value: Any) -> float | None:
    tensor = value.tensor
    if value.HasField("simple_value"):
        single = value.simple_value
    elif tensor.tensor_shape.dim or tensor.dtype not in (FLOAT, DOUBLE):
        return None
    elif tensor.dtype == DOUBLE:
        return (tensor.double_val or struct.unpack("<d", tensor.tensor_content or bytes(8)))[0]
    else:
        single = (tensor.float_val or struct.unpack("<f", tensor.tensor_content or bytes(4)))[0]
    return float(f"{single:.7g}")  # In 32 bits 0.9 is 0.89999998, which would miss a gate of 0.9.


def _metric_name(tag: str, folder: Path) -> str:
    """Name the metric for a tag in a folder of event files.

    TensorBoard tells curves of one tag apart by their folders, and MLflow only by their names.
    """
    if folder.name in KERAS_PREFIXES and tag.startswith("epoch_"):
        return KERAS_PREFIXES[folder.name] + tag.removeprefix("epoch_")
    beside = os.listdir(folder.parent)
    prefix = f"{tag.replace('/', '_')}_"
    if folder.name.startswith(prefix) and any(map(is_event_file, beside)):  # from `add_scalars`
        return f"{tag}/{folder.name.removeprefix(prefix)}"
    splits = [name for name in beside if name.lower() in SPLITS]
    return f"{folder.name}/{tag}" if folder.name in splits and len(splits) > 1 else tag
