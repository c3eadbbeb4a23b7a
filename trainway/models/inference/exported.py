"""A classifier that was exported to ONNX. It needs neither torch nor Trainway.

This file is copied into each export, beside `model.onnx`, `model.json` and `decisions.py`, and
`images.py` or `tokenizer.json`.
"""

from __future__ import annotations

import json
import os
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

BATCH = 16


class _Exported:
    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers
        import onnxruntime  # noqa: PLC0415 (optional package)

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)
        # Between two batches, the cores are needed for decoding.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(
            str(folder / "model.onnx"), options, ["CPUExecutionProvider"]
        )
        self.classes: list[str] = config["classes"]
        self.preprocessing: dict[str, Any] = config["preprocessing"]
        self.decider = runpy.run_path(str(folder / "decisions.py"))["Decider"](config)

    def graph_inputs(self, batch: Sequence[Any]) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def log_probabilities(self, batch: Sequence[Any]) -> np.ndarray:
        """One row for each text or prepared image, with a column for each class."""
        (logits,) = self.session.run(["logits"], self.graph_inputs(batch))
        if self.decider.is_multi_label:
            return -np.logaddexp(0, -logits)
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    def _answers(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        batches = (inputs[start : start + BATCH] for start in range(0, len(inputs), BATCH))
        rows = (row for batch in batches for row in np.exp(self.log_probabilities(batch)))
        return [self.decider.answer(row) for row in rows]


class ImageClassifier(_Exported):
    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        super().__init__(folder, config)
        self._images = runpy.run_path(str(folder / "images.py"))

    def prepare(self, image: Any) -> np.ndarray:
        framing = self.preprocessing["size"], self.preprocessing["centre_share"]
        return self._images["centre"](image, *framing)

    def graph_inputs(self, batch: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        mean, std = (
            np.array(self.preprocessing[key], np.float32).reshape(-1, 1, 1) * 255
            for key in ("mean", "std")
        )
        pixels = np.ascontiguousarray(np.stack(batch).transpose(0, 3, 1, 2), np.float32)
        pixels -= mean
        pixels /= std
        return {"pixels": pixels}

    def answers(self, files: Sequence[bytes]) -> list[dict[str, Any]]:
        """The prediction for the bytes of each image file."""
        decode, levels = self._images["decode"], self.preprocessing.get("levels")
        return self._answers([self.prepare(decode(file, levels)) for file in files])


class TextClassifier(_Exported):
    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        from tokenizers import Tokenizer  # noqa: PLC0415 (optional package)

        super().__init__(folder, config)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(
            self.preprocessing["sequence_length"], direction=self.preprocessing["truncation_side"]
        )

    def graph_inputs(self, batch: Sequence[str]) -> dict[str, np.ndarray]:
        filler = self.preprocessing["pad_token_id"]
        rows = [one.ids or [filler] for one in self.tokenizer.encode_batch(list(batch))]
        tokens = np.full((len(rows), max(map(len, rows))), filler, np.int64)
        mask = np.zeros_like(tokens)
        for number, row in enumerate(rows):
            tokens[number, : len(row)], mask[number, : len(row)] = row, 1
        return {"input_ids": tokens, "attention_mask": mask}

    def answers(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        """The prediction for each text."""
        return self._answers(texts)


def load(folder: str | Path, device: str = "cpu") -> ImageClassifier | TextClassifier:
    """It runs on the CPU, whatever the `device`."""
    config = json.loads(Path(folder, "model.json").read_text())
    kind = ImageClassifier if config["recipe"] == "image" else TextClassifier
    return kind(Path(folder), config)
