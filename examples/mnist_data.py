"""Reads MNIST's four .gz files from a folder, for the examples."""

import gzip
from pathlib import Path

import numpy as np
import torch


def load(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """`split` is `train` or `t10k`."""
    pixels = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 1, 28, 28)
    return torch.tensor(images) / 255, torch.tensor(
        np.frombuffer(labels, np.uint8, offset=8)
    ).long()
