"""Answers a request to predict with a packaged model."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import Any

from training.evaluate import SCORERS
from training.packages import load_package
from training.probe import accelerator
from trainway.files import read_json
from trainway.runtime.answers import answer


def predict(
    package: str, inputs: list[str], new_tokens: int | None, cwd: str
) -> list[dict[str, Any]]:
    scorer = importlib.import_module(SCORERS[read_json(Path(package, "model.json"))["recipe"]])
    model = load_package(Path(package), accelerator()["device"])
    os.chdir(cwd)  # only now, so that no module of the user's is imported by chance
    return list(scorer.predict(model, inputs, new_tokens))


if __name__ == "__main__":
    answer(predict)
