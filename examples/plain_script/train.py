"""An ordinary DDP script, which logs to MLflow by itself."""

import argparse
from pathlib import Path

import digits
import mlflow
import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--epochs", type=int)
parser.add_argument("--out", type=Path)
args = parser.parse_args()

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
_, pixels, labels = (part[rank::size] for part in digits.load(held_out=False))
model = torch.nn.parallel.DistributedDataParallel(digits.network())
optimizer = torch.optim.AdamW(model.parameters(), args.lr)

losses = []
for _ in range(args.epochs):
    loss = torch.nn.functional.cross_entropy(model(pixels), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())

if rank == 0:
    mlflow.set_experiment("my-digits")
    with mlflow.start_run():
        mlflow.log_param("lr", args.lr)
        for epoch, value in enumerate(losses, 1):
            mlflow.log_metric("loss", value, step=epoch)
    torch.save(model.module.state_dict(), args.out / "model.pt")
dist.destroy_process_group()
