"""A program for `trainway launch`, which trains cases on the twin with DDP, and saves the weights."""

import json
import os
import sys

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch.utils._pytree import tree_map

from tests.support.ranks.train_cases import train_case
from tests.support.twin import NAME, device, rules
from trainway.distributed.world import World


class Group(dist.ProcessGroup):
    """Takes the tensors of both devices, as `cpu:gloo,cuda:nccl` does."""

    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self.gloo = dist.ProcessGroupGloo(store, rank, size, timeout)

    def getBackendName(self):
        return NAME


def _through_gloo(name):
    def collective(group, results, *others):
        lowered = tree_map(
            lambda one: device.on_host(one) if rules.is_twin(one) else one, (results, *others)
        )
        getattr(group.gloo, name)(*lowered).wait()
        done = torch.futures.Future()
        done.set_result(results)
        return torch._C._distributed_c10d._create_work_from_future(done)

    return collective


def join():
    for name in ("allreduce", "broadcast", "allgather"):
        setattr(Group, name, _through_gloo(name))
    dist.Backend.register_backend(NAME, Group, devices=["cpu", NAME])
    dist.init_process_group(NAME)
    # To find unused parameters, DDP's C++ asks for pinned memory.
    ddp = torch.nn.parallel.DistributedDataParallel
    usual = ddp.__init__
    ddp.__init__ = lambda *args, **kwargs: usual(
        *args, **kwargs | {"find_unused_parameters": False}
    )


if __name__ == "__main__":
    device.install()
    join()
    rank, size = dist.get_rank(), dist.get_world_size()
    for number, (overrides, inputs) in enumerate(json.loads(sys.argv[1])):
        weights = train_case(
            overrides, inputs, World(rank, rank, size, torch.device(NAME, 0), size)
        )[1]
        if not rank:
            save_file(weights, f"{number}.safetensors")
    os._exit(0)
