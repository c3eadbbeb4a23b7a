"""Horovod with PyTorch. Its last release needs an old Python, so it cannot import trainway."""

import horovod.torch as hvd
import points
import torch
from torch import nn

hvd.init()
model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2))
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = hvd.DistributedOptimizer(
    torch.optim.Adam(model.parameters(), 0.02), model.named_parameters()
)
for number in range(300):
    inputs, labels = map(torch.from_numpy, points.draw(32, 1 + number * hvd.size() + hvd.rank()))
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()

if hvd.rank() == 0:
    inputs, labels = map(torch.from_numpy, points.draw(1000, seed=0))
    torch.save(model.state_dict(), points.output() / "model.pt")
    points.report((model(inputs).argmax(1) == labels).float().mean(), hvd.size())
