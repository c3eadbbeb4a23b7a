"""Answers which accelerator this environment's torch can use."""

from __future__ import annotations

from typing import Any

import torch

from training.answers import answer


def accelerator() -> dict[str, Any]:
    found = torch.accelerator.current_accelerator(check_available=True)
    if found is None:
        return {"device": "cpu", "count": 0}
    return {"device": found.type, "count": torch.accelerator.device_count()}


if __name__ == "__main__":
    answer(accelerator)
