"""Writes each held-out sample's label and prediction."""

import argparse
import csv
from pathlib import Path

import digits
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--model", type=Path)
parser.add_argument("--out", type=Path)
args = parser.parse_args()

model = digits.network()
model.load_state_dict(torch.load(args.model))
ids, pixels, labels = digits.load(held_out=True)
with (args.out / "predictions.csv").open("w", newline="") as file:
    rows = torch.stack([ids, labels, model(pixels).argmax(1)], 1).tolist()
    csv.writer(file).writerows([["id", "label", "prediction"], *rows])
