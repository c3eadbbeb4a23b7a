"""Prints the images per second of one captured step, on tensors that are on the device already."""

import sys
import time

import timm
import torch

from benchmarks.speed.measuring import BATCH

WARM_UP_STEPS = 3


def main(name: str, size: int, steps: int) -> None:
    torch.backends.cudnn.benchmark = True
    model = timm.create_model(name, num_classes=10).to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=True)
    images = torch.randn(BATCH, 3, size, size).to("cuda", memory_format=torch.channels_last)
    labels = torch.randint(10, [BATCH], device="cuda")

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(WARM_UP_STEPS):
            step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        step()
    for count in (WARM_UP_STEPS, steps):
        started = time.perf_counter()
        for _ in range(count):
            graph.replay()
        torch.cuda.synchronize()
    print(BATCH * steps / (time.perf_counter() - started))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
