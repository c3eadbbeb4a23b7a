"""A model of a user's own recipe. This file is copied into each, beside the weights and the `code`."""

from __future__ import annotations

import base64
import importlib
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import pandas

    from trainway.models.predictions import Answer


class CustomModel:
    """A packaged model of a custom recipe, loaded for prediction."""

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        from safetensors.torch import load_file  # noqa: PLC0415 (start-up time)

        # The recipe's own module imports Trainway, so this model does not stand alone in any case.
        load = importlib.import_module("trainway.distributed.user_code").load
        folder = Path(folder)
        self.config = json.loads((folder / "model.json").read_text())
        self.recipe = load(self.config["recipe"], folder / "code")(**self.config["args"])
        self.device = device
        self.network = self.recipe.build_model()
        self.network.load_state_dict(load_file(folder / "weights.safetensors"))
        self.network.to(device).eval()

    def answer(self, content: bytes) -> Answer:
        """Return the recipe's prediction for a file, in plain values."""
        import torch  # noqa: PLC0415 (start-up time)
        from torch.utils._pytree import tree_map_only  # noqa: PLC0415 (start-up time)

        def forward(inputs: Any) -> Any:
            """Run the network on the recipe's inputs.

            As in training, a dictionary of inputs is given as keywords. The outputs come back to
            the host, so that the rest of `predict` need not know the device.
            """
            if isinstance(inputs, Mapping):  # such as a tokenizer's
                inputs = dict(inputs)
            inputs = tree_map_only(torch.Tensor, moved, inputs)
            outputs = self.network(**inputs) if isinstance(inputs, dict) else self.network(inputs)
            return tree_map_only(torch.Tensor, torch.Tensor.cpu, outputs)

        def moved(tensor: torch.Tensor) -> torch.Tensor:
            lacks_doubles = str(self.device).startswith("mps") and tensor.dtype == torch.float64
            return (tensor.float() if lacks_doubles else tensor).to(self.device)

        with torch.inference_mode():
            answer = self.recipe.predict(forward, io.BytesIO(content))
        columns = {"predictions": answer} if isinstance(answer, list | tuple) else answer
        return cast("Answer", {name: _plain(value) for name, value in columns.items()})

    def predict(self, frame: pandas.DataFrame, params: Any = None) -> pandas.DataFrame:
        """Predict for MLflow. The column `file` holds the bytes of files."""
        import pandas  # noqa: PLC0415 (start-up time)

        return pandas.DataFrame([self.answer(content) for content in frame["file"]])


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if hasattr(value, "getpixel"):  # an image from Pillow
        value.save(file := io.BytesIO(), "png")
        return base64.b64encode(file.getvalue()).decode()
    return value.tolist() if hasattr(value, "tolist") else value


load = _load_pyfunc = CustomModel
