"""Reading packed images. This runs on the compute side."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from trainway.core.files import check_format, read_json
from trainway.evaluation.multi_label import load_labels
from trainway.recipes.image.inference import decode

FORMAT = 1
# A height of zero marks the bytes of the original file, not pixels.
INDEX = np.dtype(
    [
        ("shard", "<i4"),
        ("offset", "<i8"),
        ("length", "<i8"),
        ("shape", "<i4", 3),
        ("label", "<i4"),
        ("split", "S5"),
        ("draw", "<i8"),
    ]
)


class Shards:
    """A folder of packed images. It is memory-mapped, so ranks share one copy in the page cache."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        about = check_format(read_json(folder / "shards.json"), FORMAT, folder)
        self.classes: list[str] = about["classes"]
        self.files: list[str] = about["files"]
        # For the images that are packed as their original files.
        self.levels: list[float] | None = about.get("levels")
        self.index = np.load(folder / "index.npy")
        self.labels = load_labels(self.index, folder)
        self._maps: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.index)

    def ids(self) -> list[str]:
        return read_json(self.folder / "ids.json")

    def label_of(self, sample: int) -> str | list[str]:
        """Return a sample's class name, or for multi-label data the names of its labels."""
        if self.labels.ndim == 1:
            return self.classes[self.labels[sample]]
        return [self.classes[number] for number in np.flatnonzero(self.labels[sample])]

    def pixels(self, sample: int) -> np.ndarray:
        """Return a sample as height x width x channels bytes, with one channel or three."""
        shard, offset, length, shape = self.index[sample].item()[:4]
        if shard not in self._maps:
            # Copy-on-write, since torch wants arrays that it could write to.
            self._maps[shard] = np.asarray(np.memmap(self.folder / self.files[shard], mode="c"))
        content = self._maps[shard][offset : offset + length]
        if shape[0]:
            return content.reshape(shape)
        return np.array(decode(content.tobytes(), self.levels))

    def image(self, sample: int) -> Image.Image:
        pixels = self.pixels(sample)
        if pixels.shape[2] == 1:
            return Image.fromarray(pixels[:, :, 0]).convert("RGB")
        return Image.fromarray(pixels)
