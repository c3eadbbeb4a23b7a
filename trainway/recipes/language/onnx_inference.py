"""A text classifier that was exported to ONNX. It needs neither torch nor Trainway.

This file is copied into each export, beside `onnx_session.py` and `tokenizer.json`.
"""

from __future__ import annotations

import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np


class TextClassifier:
    """An exported text classifier. It runs on the CPU, whatever the `device`."""

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        from tokenizers import Tokenizer  # noqa: PLC0415 (only an export needs it)

        folder = Path(folder)
        session = runpy.run_path(str(folder / "onnx_session.py"))["OnnxSession"]
        self._session = session(folder, self.graph_inputs)
        self.classes, self.decider = self._session.config["classes"], self._session.decider
        self.preprocessing = self._session.config["preprocessing"]
        self.log_probabilities = self._session.log_probabilities
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(
            self.preprocessing["sequence_length"], direction=self.preprocessing["truncation_side"]
        )

    def are_truncated(self, texts: Sequence[str]) -> list[bool]:
        """Tell for each text whether it is cut before it is classified."""
        return [bool(one.overflowing) for one in self.tokenizer.encode_batch(list(texts))]

    def answers(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        """Classify each text, and mark those that were cut."""
        pairs = zip(self._session.answers(texts), self.are_truncated(texts), strict=True)
        return [answer | {"truncated": True} if is_cut else answer for answer, is_cut in pairs]

    def graph_inputs(self, batch: Sequence[str]) -> dict[str, np.ndarray]:
        """Tokenize and pad texts."""
        filler = self.preprocessing["pad_token_id"]
        rows = [one.ids or [filler] for one in self.tokenizer.encode_batch(list(batch))]
        tokens = np.full((len(rows), max(map(len, rows))), filler, np.int64)
        mask = np.zeros_like(tokens)
        for number, row in enumerate(rows):
            tokens[number, : len(row)], mask[number, : len(row)] = row, 1
        return {"input_ids": tokens, "attention_mask": mask}


load = TextClassifier
