"""MNIST on any number of ranks: trainway launch -n 2 -- python THIS_FILE --data FOLDER"""

import argparse
from pathlib import Path

import mnist_data
import torch
from torch import nn

import trainway

parser = argparse.ArgumentParser()
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--out", type=Path, default=Path())
parser.add_argument("--steps", type=int, default=400)
args = parser.parse_args()

world = trainway.setup(seed=42)
model = nn.Sequential(
    nn.Conv2d(1, 16, 5, stride=2),
    nn.ReLU(),
    nn.Conv2d(16, 32, 3, stride=2),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(800, 10),
)
model = trainway.wrap(model, strategy="ddp")
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
history = trainway.History(project="mnist", hyperparameters=args)

images, labels = mnist_data.load(args.data, "train")
for step in range(1, args.steps + 1):
    batch = torch.randint(len(images), (64,))  # each rank has its own seed, and so its own batch
    logits = model(images[batch].to(world.device))
    loss = nn.functional.cross_entropy(logits, labels[batch].to(world.device))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 10 == 0:
        history.log({"train/loss": loss}, step=step)

images, labels = (part[world.rank :: world.size] for part in mnist_data.load(args.data, "t10k"))
with torch.no_grad():
    right = (model(images.to(world.device)).argmax(1).cpu() == labels).sum().item()
accuracy = trainway.all_reduce(right) / trainway.all_reduce(len(labels))
history.log({"accuracy": accuracy}, step=args.steps)
trainway.get_logger().info(f"Test accuracy: {accuracy:.4f}")

weights = trainway.full_state_dict(model)  # every rank takes part
if world.is_main:
    torch.save(weights, args.out / "mnist.pt")
trainway.cleanup()
