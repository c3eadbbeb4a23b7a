"""Batches for a user's script, with a position that a checkpoint can keep."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from trainway.core.errors import BadInput
from trainway.distributed import world as worlds
from trainway.distributed.checkpoints.state import random_state, set_random_state
from trainway.distributed.world import World
from trainway.runtime import order

CPU = torch.device("cpu")
_SEEDING = threading.Lock()  # The generators belong to the whole process.


class _Seeded(Dataset[Any]):
    """A dataset whose random draws for a sample depend only on the seed, the epoch and that sample."""

    def __init__(self, dataset: Any, seed: int, epoch: int) -> None:
        self.dataset, self.seed, self.epoch = dataset, seed, epoch

    def __getitems__(self, indices: list[int]) -> list[Any]:
        return load_seeded(self.dataset.__getitem__, indices, self.seed, self.epoch)


def load_seeded(
    load: Callable[[int], Any], indices: Iterable[int], seed: int, epoch: int
) -> list[Any]:
    """Load each sample with the global generators seeded for it, and then put their state back."""
    samples = []
    with _SEEDING:
        outer = random_state(CPU)
        for index in map(int, indices):
            sample_seed = int(np.random.SeedSequence([seed, epoch, index]).generate_state(1)[0])
            random.seed(sample_seed)
            np.random.seed(sample_seed)
            torch.default_generator.manual_seed(sample_seed)
            samples.append(load(index))
        set_random_state(outer, CPU)
    return samples


class Sampler:
    """This rank's share of each batch, in place of a `DataLoader` with a `DistributedSampler`.

    Each sample comes once an epoch, also when the number of ranks changes at a checkpoint. Pass
    the sampler to `Checkpoint`, and iterate over it in each of its `epochs`.

    Args:
        dataset: A map-style dataset.
        batch_size: The samples of one step, on all ranks together.
        seed: With the epoch, it decides the order, and what the dataset draws for each sample.
        world: Default: the one from `setup`.
        **options: For the `DataLoader`, such as `num_workers`.

    Raises:
        BadInput: If a batch or the dataset has fewer samples than there are ranks.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        seed: int = 0,
        world: World | None = None,
        **options: Any,
    ) -> None:
        self.dataset, self.batch_size, self.seed, self.options = dataset, batch_size, seed, options
        self.world = world or worlds.current()
        if min(batch_size, len(dataset)) < self.world.data_size:
            raise BadInput(
                f"Batches of {batch_size} from {len(dataset)} samples cannot be shared by "
                f"{self.world.data_size} ranks.",
                "batch_size counts all ranks together.",
                code="distributed.batch_too_small",
            )
        self.epoch, self.position = 0, 0
        self.weight = 1.0  # times the batch's mean loss, it makes up for uneven shares

    def __len__(self) -> int:
        return order.steps_per_epoch(len(self.dataset), self.batch_size)

    def epochs(self, count: int) -> Iterator[int]:
        """Yield the epochs that are left, from the one that the checkpoint was in. The first is 0."""
        for epoch in range(self.epoch, count):
            yield epoch
            self.epoch, self.position = epoch + 1, 0

    def __iter__(self) -> Iterator[Any]:
        world = self.world
        everything = np.arange(len(self.dataset))
        batches = order.epoch_batches(everything, self.batch_size, self.seed, self.epoch)
        batches = batches[self.position :]
        shares = [np.array_split(batch, world.data_size)[world.data_rank] for batch in batches]
        # Every rank must take each step, so one without a share repeats a sample at weight 0.
        lists = [s.tolist() or b[:1].tolist() for s, b in zip(shares, batches, strict=True)]
        seeded = _Seeded(self.dataset, self.seed, self.epoch)
        # Without a generator, starting a loader would draw from the one that dropout uses.
        loader = DataLoader(
            seeded, batch_sampler=lists, generator=torch.Generator(), **self.options
        )
        for loaded, share, batch in zip(loader, shares, batches, strict=True):
            self.position += 1
            self.weight = len(share) * world.data_size / len(batch)
            yield loaded
        self.epoch, self.position = self.epoch + 1, 0

    def end_epoch(self) -> None:
        """Skip the rest of an epoch that the script has broken out of."""
        if self.position:
            self.epoch, self.position = self.epoch + 1, 0

    def _settings(self) -> dict[str, int]:
        return {"samples": len(self.dataset), "batch_size": self.batch_size, "seed": self.seed}

    def state_dict(self) -> dict[str, int]:
        """Return the epoch and the position in it, which a `Checkpoint` saves."""
        return {"epoch": self.epoch, "position": self.position, **self._settings()}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Go on from a saved position. Raises `BadInput` if it was saved with other settings."""
        for name, value in self._settings().items():
            if state[name] != value:
                raise BadInput(
                    f"The sampler's {name} is {value}, but was {state[name]} at the checkpoint.",
                    "Change it back, or start a new run.",
                    code="checkpoint.sampler_mismatch",
                )
        self.epoch, self.position = state["epoch"], state["position"]
