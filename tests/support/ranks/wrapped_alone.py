"""Trains plainly, under DDP and under FSDP on one rank, and prints how far the weights differ."""

import json
import sys
import tempfile
from contextlib import chdir

import torch

import trainway
from tests.support.ranks.train_cases import train_case
from tests.support.training import difference
from training.engine import loop
from trainway.distributed import strategies


def ddp(model, world, **settings):
    options = {"find_unused_parameters": True, "gradient_as_bucket_view": True}
    return torch.nn.parallel.DistributedDataParallel(model.to(world.device), **options)


def fsdp(model, world, **settings):
    strategies._shard(model.to(world.device), world, {"shard": 1}, None, True, "fp32")
    return model


if __name__ == "__main__":
    world = trainway.setup(seed=0, device=sys.argv[1])
    torch.backends.cudnn.allow_tf32 = False

    def weights():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            return train_case(json.loads(sys.argv[2]), sys.argv[3], world)[1]

    plain, found = weights(), {"backend": world.backend}
    for name, wrapper in (("DistributedDataParallel", ddp), ("FSDP", fsdp)):
        loop.wrap = lambda model, strategy, world, wrapper=wrapper, **_: wrapper(model, world)
        found[name] = difference(plain, weights())
    trainway.cleanup()
    print(json.dumps(found))
