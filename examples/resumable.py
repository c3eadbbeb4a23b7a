"""Kill this at any moment and start it again: it ends on the same weights.

trainway launch -n 2 -- python THIS_FILE
"""

import argparse
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import Dataset

import trainway


class Rings(Dataset):
    """Is a point near the origin? Each reading of it is jittered."""

    points = torch.randn(1000, 2, generator=torch.Generator().manual_seed(0))

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        point = self.points[index]
        return point + 0.05 * torch.randn(2), int(point.norm() < 1.2)


def main(epochs: int, out: Path, workers: int) -> None:
    world = trainway.setup(seed=42)
    layers = nn.Linear(2, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 2)
    model = trainway.wrap(nn.Sequential(*layers))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    sampler = trainway.Sampler(Rings(), batch_size=50, num_workers=workers)
    history = trainway.History()
    checkpoint = trainway.Checkpoint(
        model=model, optimizer=optimizer, schedule=schedule, sampler=sampler, history=history
    )
    checkpoint.restore()

    for _ in sampler.epochs(epochs):
        for points, labels in sampler:
            logits, labels = model(points.to(world.device)), labels.to(world.device)
            loss = nn.functional.cross_entropy(logits, labels)
            (loss * sampler.weight).backward()
            optimizer.step()
            optimizer.zero_grad()
            history.log({"loss": loss, "accuracy": (logits.argmax(1) == labels).float().mean()})
            checkpoint.step()
        schedule.step()
        checkpoint.epoch()
    checkpoint.save()

    weights = trainway.full_state_dict(model)
    if world.is_main:
        torch.save(weights, out / "rings.pt")
    trainway.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path())
    parser.add_argument("--workers", type=int, default=0)
    main(**vars(parser.parse_args()))
