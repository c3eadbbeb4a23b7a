"""Two ranks with plain torch, up to the end of their first step. It prints that time."""

import os
import time

import torch
import torch.distributed as dist

from trainway.recipes.image.inference import build_network

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(build_network("small-cnn", 10, {}, None))
optimizer = torch.optim.AdamW(model.parameters())
model(torch.randn(32, 3, 8, 8)).sum().backward()
optimizer.step()
if dist.get_rank() == 0:
    print(time.time(), flush=True)
dist.barrier()
os._exit(0)  # Gloo's threads sometimes abort an interpreter that is shutting down.
