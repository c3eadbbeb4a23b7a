"""The demo's source: scikit-learn's digits, written in MNIST's IDX format."""

import struct
from pathlib import Path

import numpy as np

from trainway.core.caches import build_cached_folder, is_cached


def write_digits(folder: Path) -> Path:
    """Fill the folder with the digits, unless it has them, and return it."""
    if not is_cached(folder):
        from sklearn.datasets import load_digits  # noqa: PLC0415 (start-up time)

        digits = load_digits()
        with build_cached_folder(folder) as scratch:
            write_idx(scratch / "digits-images-idx3-ubyte", (digits.images * 255 / 16).round())
            write_idx(scratch / "digits-labels-idx1-ubyte", digits.target)
    return folder


def write_idx(path: Path, array: np.ndarray) -> None:
    header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
    path.write_bytes(header + array.astype(np.uint8).tobytes())
