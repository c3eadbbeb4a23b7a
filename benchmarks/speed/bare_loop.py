"""Prints the images per second of a loop over tensors that are on the device already."""

import sys
import time

import timm
import torch

from training.image import network, small_maps
from training.programs.entry import keep_freed_memory

WARM_UP_STEPS = 5


def main(steps: int, tuned: bool) -> None:
    device, layout = torch.accelerator.current_accelerator(True) or "cpu", torch.channels_last
    torch.backends.cudnn.benchmark = True
    model = timm.create_model("resnet18", num_classes=10).to(device, memory_format=layout)
    if tuned:
        keep_freed_memory()
        network.pool_first(model)
        small_maps.speed_up(model)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    batches = [
        (
            torch.randn(64, 3, 64, 64).to(device, memory_format=layout),
            torch.randint(10, (64,)).to(device),
        )
        for _ in range(steps)
    ]
    for some in (batches[:WARM_UP_STEPS], batches):
        started = time.perf_counter()
        for images, labels in some:
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # waits for the device
    print(64 * steps / (time.perf_counter() - started))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "tuned")
