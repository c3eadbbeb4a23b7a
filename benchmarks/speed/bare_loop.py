"""Prints the images per second of a loop over tensors that are on the device already."""

import sys
import time

import timm
import torch

WARM_UP_STEPS = 5


def main(steps: int) -> None:
    device, layout = torch.accelerator.current_accelerator(True) or "cpu", torch.channels_last
    torch.backends.cudnn.benchmark = True
    model = timm.create_model("resnet18", num_classes=10).to(device, memory_format=layout)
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
        for pictures, labels in some:
            loss = torch.nn.functional.cross_entropy(model(pictures), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # waits for the device
    print(64 * steps / (time.perf_counter() - started))


if __name__ == "__main__":
    main(int(sys.argv[1]))
