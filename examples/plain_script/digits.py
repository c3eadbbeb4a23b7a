"""The data and the network that training and evaluation share."""

import torch
from sklearn.datasets import load_digits
from torch import nn


def load(held_out: bool) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Ids, pixels and labels. Every fifth sample is held out."""
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    ids = torch.arange(len(labels))
    chosen = (ids % 5 == 0) == held_out
    return ids[chosen], pixels[chosen].float() / 16, labels[chosen]


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
