"""Classify one image with a ResNet-18: `python -m benchmarks.speed.bare_predict WEIGHTS IMAGE`."""

import sys

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms import functional

if __name__ == "__main__":
    model = timm.create_model("resnet18", num_classes=10).eval()
    model.load_state_dict(load_file(sys.argv[1]))
    image = functional.resize(Image.open(sys.argv[2]).convert("RGB"), 64)
    with torch.no_grad():
        print(model(functional.to_tensor(functional.center_crop(image, 64))[None]).argmax().item())
