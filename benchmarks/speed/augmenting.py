"""Prints the augmented, normalised 128-pixel images that one core delivers each second."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torchvision import datasets, transforms

from training.engine import batches
from training.image.prepare import IMAGENET
from training.image.task import ImageTask
from training.programs.entry import keep_freed_memory
from trainway.core.home import Home
from trainway.data.store.versions import Store
from trainway.pipeline.validation import load_spec
from trainway.recipes.data_kinds import register
from trainway.recipes.image.data.shard_packer import pack
from trainway.recipes.image.driver import SHARD_SCALE
from trainway.runtime import order
from trainway.spec.model import Data

SIZE, BATCH = 128, 64
Epoch = Callable[[], Iterable[torch.Tensor]]


def image_folder(data: Path, size: int) -> datasets.ImageFolder:
    """With the baseline's transforms."""
    changes = [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()]
    changes += [transforms.ToTensor(), transforms.Normalize(**IMAGENET)]
    return datasets.ImageFolder(data / "train", transforms.Compose(changes))


def with_torchvision(data: Path, scratch: Path) -> Epoch:
    loader = torch.utils.data.DataLoader(image_folder(data, SIZE), BATCH, shuffle=True)
    return lambda: (images for images, _ in loader)


def with_trainway(data: Path, scratch: Path) -> Epoch:
    keep_freed_memory()  # as in a rank
    digest = register(home := Home.open(scratch), "some", Data(source=str(data))).digest
    shards = pack(Store(home), digest, ["train"], math.ceil(SIZE * SHARD_SCALE))
    spec = load_spec(
        "imagenette-cpu", [f"train={{image_size: {SIZE}, augment: {{crop_min_scale: 0.08}}}}"]
    )
    recipe = ImageTask(spec, {"train": shards})
    return lambda: (
        recipe.network_inputs(recipe.training_batch(piece))
        for step, batch in enumerate(order.epoch_batches(recipe.train_samples, BATCH, 0, 1))
        for piece in batches.micro_batches(batch, 1, step, 0, 1, 1)
    )


def main(side: str, data: str, scratch: str) -> None:
    epoch = {"trainway": with_trainway, "torchvision": with_torchvision}[side](
        Path(data), Path(scratch)
    )
    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for _ in range(2):  # the first fills the page cache
        started = time.perf_counter()
        count = sum(map(len, epoch()))
    print(count / (time.perf_counter() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
