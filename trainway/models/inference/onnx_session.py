"""Running a classifier's graph with ONNX Runtime. This file is copied into each export."""

from __future__ import annotations

import json
import os
import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from trainway.models.predictions import Answer

BATCH = 16


class OnnxSession:
    """The graph, the classes and the preprocessing settings of the export in `folder`.

    `graph_inputs` turns a batch into the graph's arrays, by name.
    """

    def __init__(
        self, folder: Path, graph_inputs: Callable[[Sequence[Any]], dict[str, np.ndarray]]
    ) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers
        import onnxruntime  # noqa: PLC0415 (optional package)

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)
        # Between two batches, the cores are needed for decoding.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(
            str(folder / "model.onnx"), options, ["CPUExecutionProvider"]
        )
        self.config = json.loads((folder / "model.json").read_text())
        self.decider = runpy.run_path(str(folder / "decisions.py"))["Decider"](self.config)
        self._graph_inputs = graph_inputs

    def log_probabilities(self, batch: Sequence[Any]) -> np.ndarray:
        """Compute a row for each input, with a column for each class."""
        (logits,) = self.session.run(["logits"], self._graph_inputs(batch))
        if self.decider.is_multi_label:
            return -np.logaddexp(0, -logits)
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    def answers(self, inputs: Sequence[Any]) -> list[Answer]:
        """Predict on any number of inputs, a batch at a time."""
        batches = (inputs[start : start + BATCH] for start in range(0, len(inputs), BATCH))
        rows = (row for batch in batches for row in np.exp(self.log_probabilities(batch)))
        return [self.decider.answer(row) for row in rows]
