"""The process that holds a served model: `python -m training.programs.serve PACKAGE DEVICE`.

It reads batches from its input and writes their answers to its output, each as a pickle after its
length. It ends when the server closes that input.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import traceback
from pathlib import Path
from typing import Any, BinaryIO

from training.engine.packages import load_package
from training.engine.scoring import Scoring, scoring_of
from training.programs.entry import keep_freed_memory
from trainway.core.errors import TrainwayError
from trainway.models.predictions import Answer, Item, PredictOptions

_logged: set[type] = set()


def answer_batch(
    scoring: Scoring, model: Any, items: list[Item], options: PredictOptions
) -> list[Answer]:
    """Predict on a batch.

    If a batch fails, its halves are tried, so that only the inputs at fault get an `error`.
    """
    try:
        return list(scoring.predict(model, items, options))
    except Exception as error:  # noqa: BLE001 (a user's code may raise anything)
        if len(items) > 1:
            half = len(items) // 2
            first = answer_batch(scoring, model, items[:half], options)
            return first + answer_batch(scoring, model, items[half:], options)
        if not isinstance(error, TrainwayError) and type(error) not in _logged:
            _logged.add(type(error))  # once, or a request of many bad rows would fill the disk
            traceback.print_exc()
        return [{"error": _reason(error)}]


def _reason(error: Exception) -> str:
    text = " ".join(str(error).split())[:500]
    return text if isinstance(error, TrainwayError) else f"{type(error).__name__}: {text}"


def _send(replies: BinaryIO, value: object) -> None:
    content = pickle.dumps(value, protocol=4)
    replies.write(len(content).to_bytes(8, "big") + content)
    replies.flush()


def main(package: Path, device: str) -> None:
    # A service manager signals every process, and the server still has requests to finish.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the model prints must not get among the replies.
    keep_freed_memory()
    try:
        scoring = scoring_of(package)
        model = load_package(package, device)
        if scoring.tune_for_serving:
            scoring.tune_for_serving(model)
    except Exception as error:  # noqa: BLE001 (a user's code may raise anything)
        traceback.print_exc()
        _send(replies, _reason(error))
        return
    _send(replies, None)
    while header := sys.stdin.buffer.read(8):
        items, options = pickle.loads(sys.stdin.buffer.read(int.from_bytes(header, "big")))
        _send(replies, answer_batch(scoring, model, items, PredictOptions.from_json(options)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
