"""A model of a user's own recipe. This file is copied into each, beside the weights and the `code`."""

from __future__ import annotations

import base64
import importlib
import io
import json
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

        def forward(inputs: Any) -> Any:
            """Run the network on the recipe's inputs.

            As in training, a dictionary of inputs is given as keywords.
            """
            if isinstance(inputs, dict):
                return self.network(**moved(inputs))
            return self.network(moved(inputs))

        def moved(inputs: Any) -> Any:
            if isinstance(inputs, dict):
                return {name: moved(value) for name, value in inputs.items()}
            if isinstance(inputs, list | tuple):
                return [moved(value) for value in inputs]
            return inputs.to(self.device) if torch.is_tensor(inputs) else inputs

        with torch.inference_mode():
            answer = self.recipe.predict(forward, io.BytesIO(content))
        return cast("Answer", {name: _plain(value) for name, value in answer.items()})

    def predict(self, frame: pandas.DataFrame, params: Any = None) -> pandas.DataFrame:
        """Predict for MLflow. The column `file` holds the bytes of files."""
        import pandas  # noqa: PLC0415 (start-up time)

        return pandas.DataFrame([self.answer(content) for content in frame["file"]])


def _plain(value: Any) -> Any:
    if hasattr(value, "getpixel"):  # an image from Pillow
        value.save(file := io.BytesIO(), "png")
        return base64.b64encode(file.getvalue()).decode()
    return value.tolist() if hasattr(value, "tolist") else value


load = _load_pyfunc = CustomModel
