"""A model that a user's script has left: Hugging Face's, an ONNX graph, or one with a loading function.

This file is copied into each such model, beside `model.json` and the folder `model`.
"""

# ruff: noqa: PLC0415 (each model needs only its own libraries)

from __future__ import annotations

import ast
import importlib
import json
import os
import runpy
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

if TYPE_CHECKING:
    import pandas

    from trainway.models.config import ModelConfig
    from trainway.models.predictions import Answer

BATCH = 32
NEW_TOKENS = 40
LABEL_COLUMNS = ("target", "class", "y")  # unless the graph needs them as features


class WrongInput(ValueError):
    """The inputs, or the outputs of the user's function, do not fit the model."""


class ScriptModel:
    """A script's packaged model, loaded for prediction.

    A batch is a list of RGB images from Pillow, a list of texts, or a DataFrame.
    """

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        self.folder = Path(folder)
        self.config = json.loads((self.folder / "model.json").read_text())
        self.inputs: str = self.config["inputs"]
        kind: dict[str, Any] = {"transformers": _Transformers, "onnx": _Onnx, "function": _Function}
        self.network: Any = kind[self.config["runtime"]](self.folder, self.config, device)
        self.classes: list[str] = self.config["classes"] or self.network.classes
        self.gives_logits = (
            self.config.get("gives_logits") or self.config["runtime"] == "transformers"
        )
        self.schema: Any = None
        if "open_columns" in self.config:
            self.rules = runpy.run_path(str(self.folder / "categories.py"))
            self.rules |= runpy.run_path(str(self.folder / "values.py"))
            schema = runpy.run_path(str(self.folder / "table_inference.py"))["Schema"]
            self.schema = schema(self.config, self.network.names, self.network.model, self.rules)

    def answers(self, batch: Any, new_tokens: int = NEW_TOKENS) -> list[Answer]:
        """Predict on a batch: for each input a `label` with any `probability`, `labels` or a `text`."""
        if self.config.get("generates"):
            return [self.network.generate(text, new_tokens) for text in batch]
        if self.schema:
            found: dict[int, Answer] = {}
            for numbers, frame in self.schema.frames(batch, found):
                for number, answer in zip(numbers, self._run(frame), strict=True):
                    found[number] = answer | found.get(number, {})
            return [found[number] for number in range(len(batch))]
        answers = self._run(batch)
        if (self.config["runtime"], self.inputs) == ("transformers", "text"):
            for text, answer in zip(batch, answers, strict=True):
                if self.network.is_too_long(text):
                    answer["truncated"] = True
        return answers

    def _run(self, batch: Any) -> list[Answer]:
        outputs = self.network(batch)
        if hasattr(outputs, "detach"):
            outputs = (
                outputs.detach().cpu().double() if outputs.is_floating_point() else outputs.cpu()
            )
        if hasattr(outputs, "columns"):
            outputs = outputs.to_dict("records")
        if not hasattr(outputs, "__len__") or len(outputs) != len(batch):
            raise WrongInput(f"The model must give one output for each of {len(batch)} inputs.")
        return [self._answer(output) for output in outputs]

    def _answer(self, output: Any) -> Answer:
        if isinstance(output, dict):
            return cast("Answer", {key: _plain(value) for key, value in output.items()})
        values = np.asarray(output)
        if values.size == 1 and self.config.get("task") != "multi-label":
            return self._single(values.item())
        if values.ndim > 1:
            raise WrongInput(
                f"The model gives an array of shape {values.shape} for one input, and not a label, "
                "a number or a row of scores. Name a function in script.load that does."
            )
        return self._classified(values.astype(float).reshape(-1), self.gives_logits)

    def _single(self, value: Any) -> Answer:
        """Turn a single output into an answer.

        With two classes, a float is the second one's probability, as from a sigmoid.
        """
        if not (self.classes and isinstance(value, (int, float))):
            return {"label": _label(value)}
        if isinstance(value, float) and len(self.classes) == 2:
            if self.gives_logits:
                value = _sigmoid(value)
            if not 0 <= value <= 1:
                raise WrongInput(
                    f"The model gives {value:.4g}, which is not the probability of "
                    f"{self.classes[1]}. Have the function in script.load apply a sigmoid to a logit."
                )
            return self._classified(np.array([1 - value, value]), False)
        if isinstance(value, float) and not value.is_integer():
            return {"label": value}
        if not 0 <= value < len(self.classes):
            raise WrongInput(
                f"The model gives the class {value}, but its class names stand for 0 to "
                f"{len(self.classes) - 1}. Have it return those numbers, or the names."
            )
        return {"label": self.classes[int(value)]}

    def _classified(self, scores: np.ndarray, are_logits: bool) -> Answer:
        if np.isnan(scores).any():
            raise WrongInput("The model's scores are NaN. Check the inputs for missing values.")
        folders = self.config["class_folders"]
        names = self.classes or (folders if len(folders) == len(scores) else range(len(scores)))
        if len(names) != len(scores):
            raise WrongInput(f"The model has {len(scores)} outputs, but {len(names)} class names.")
        are_logits = are_logits or scores.min() < 0 or scores.max() > 1 + 1e-3
        if self.config.get("task") == "multi-label":
            probabilities = _sigmoid(scores) if are_logits else scores
            named = dict(zip(map(str, names), probabilities.tolist(), strict=True))
            return {
                "labels": [name for name in named if named[name] >= 0.5],
                "probabilities": named,
            }
        if are_logits or abs(scores.sum() - 1) > 1e-3:
            scores = np.exp(scores - scores.max())
        best = int(scores.argmax())
        return {"label": str(names[best]), "probability": float(scores[best] / scores.sum())}

    def predict(self, frame: pandas.DataFrame, params: Any = None) -> pandas.DataFrame:
        """Predict for MLflow on a table's columns, or `text`, or `image` with files' bytes or base 64."""
        import pandas

        rows = []
        for start in range(0, len(frame), BATCH):
            batch = frame.iloc[start : start + BATCH].reset_index(drop=True)
            if self.inputs != "table":
                batch = (
                    list(batch["text"]) if self.inputs == "text" else self._decoded(batch["image"])
                )
            rows += self.answers(batch)
        if self.schema:
            rows = self.rules["settle_frame"](rows, self.config["open_columns"])
        return pandas.DataFrame(rows)

    def _decoded(self, files: Sequence[bytes | str]) -> list[Any]:
        import base64

        decode = runpy.run_path(str(self.folder / "image_decoding.py"))["decode"]
        return [decode(base64.b64decode(f) if isinstance(f, str) else f) for f in files]


def _sigmoid(logits: Any) -> Any:
    return (1 + np.tanh(logits / 2)) / 2


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _label(value: Any) -> str | float:
    """Keep a float as a regression's prediction, and write anything else as a class."""
    return value if isinstance(value, float) else str(value)


class _Function:
    """The model that the user's `script.load` function returns."""

    def __init__(self, folder: Path, config: ModelConfig, device: str) -> None:
        self.classes: list[str] = []
        module, _, name = config["load"].partition(":")
        # It stays on the path, since the function may import more when it is called.
        sys.path.insert(0, str(folder / "code"))
        for package in {module.partition(".")[0], "training"}:
            if any((folder / "code" / entry).exists() for entry in (package, f"{package}.py")):
                for loaded in [m for m in sys.modules if m.partition(".")[0] == package]:
                    del sys.modules[loaded]
        sys.dont_write_bytecode = True
        loaded_model = getattr(importlib.import_module(module), name)(str(folder / config["path"]))
        self.function: Callable[[Any], Any] = (
            loaded_model
            if callable(loaded_model)
            else getattr(loaded_model, "predict", loaded_model)
        )
        self.model = loaded_model
        self.names: list[str] = list(getattr(loaded_model, "feature_names_in_", ()))
        if width := not self.names and getattr(loaded_model, "n_features_in_", None):
            self.names = _features(config.get("schema", ()), width, [])
        if not callable(self.function):
            raise WrongInput(f"{config['load']} must return a function that predicts on a batch.")

    def __call__(self, batch: Any) -> Any:
        return self.function(batch)


def _features(columns: Iterable[str], width: object, otherwise: Any = None) -> Any:
    """List a table's columns without its id and label, or return `otherwise` unless `width` are left."""
    for others in (("id", "label"), ("id", "label", *LABEL_COLUMNS)):
        kept = [name for name in columns if str(name).lower() not in others]
        if len(kept) == width:
            return kept
    return kept if otherwise is None else otherwise


class _Transformers:
    """A Hugging Face model with its tokenizer or image processor."""

    def __init__(self, folder: Path, config: ModelConfig, device: str) -> None:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        path, self.device, self.reads_text = (
            folder / config["path"],
            device,
            config["inputs"] == "text",
        )
        if config["generates"]:
            kind = transformers.AutoModelForCausalLM
        elif self.reads_text:
            kind = transformers.AutoModelForSequenceClassification
        else:
            kind = transformers.AutoModelForImageClassification
        self.model = kind.from_pretrained(path, dtype=torch.float32).to(device).eval()
        reader = transformers.AutoTokenizer if self.reads_text else transformers.AutoImageProcessor
        self.prepare: Any = reader.from_pretrained(path)
        names = [name for _, name in sorted(self.model.config.id2label.items())]
        self.classes = [] if names[0] == "LABEL_0" else names
        self.room = getattr(self.model.config, "max_position_embeddings", None) or 2**31
        self.length = min(self.room, getattr(self.prepare, "model_max_length", self.room))

    def is_too_long(self, text: str) -> bool:
        """Tell whether a classifier reads only the beginning of a text."""
        return len(self.prepare(text, verbose=False)["input_ids"]) > self.length

    def __call__(self, batch: Any) -> Any:
        import torch

        options = {}
        if self.reads_text:
            if self.model.config.pad_token_id is None and len(batch) > 1:
                return torch.cat([self([text]) for text in batch])
            options = {"padding": len(batch) > 1, "truncation": True, "max_length": self.length}
        with torch.inference_mode():
            return self.model(
                **self.prepare(batch, return_tensors="pt", **options).to(self.device)
            ).logits

    def generate(self, prompt: str, new_tokens: int) -> Answer:
        """Generate a continuation greedily. A long prompt loses its beginning."""
        import torch

        new_tokens = min(new_tokens, self.room - 1)
        tokens = self.prepare(prompt, verbose=False)["input_ids"]
        given = torch.tensor([tokens[new_tokens - self.room :]], device=self.device)
        made = self.model.generate(
            given, attention_mask=torch.ones_like(given), max_new_tokens=new_tokens, do_sample=False
        )
        text = self.prepare.decode(made[0, given.shape[1] :], skip_special_tokens=True)
        return {"text": text, "truncated": True} if len(tokens) > given.shape[1] else {"text": text}


class _Onnx:
    """An ONNX graph that takes images or a table."""

    def __init__(self, folder: Path, config: ModelConfig, device: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers
        import onnxruntime

        self.config = config
        self.session = onnxruntime.InferenceSession(folder / config["path"])
        self.graph_inputs = self.session.get_inputs()
        self.model, self.names = None, [one.name for one in self.graph_inputs]
        if len(self.names) == 1 and self.names[0] not in config.get("schema", ()):
            self.names = _features(config.get("schema", ()), self.graph_inputs[0].shape[-1], [])
        # Ultralytics writes its classes there, as Python spells a dictionary.
        names = ast.literal_eval(
            self.session.get_modelmeta().custom_metadata_map.get("names", "[]")
        )
        self.classes = list(map(str, names.values() if isinstance(names, dict) else names))

    def __call__(self, batch: Any) -> Any:
        if self.config["inputs"] == "text":
            raise WrongInput("An ONNX model has no tokenizer. Name a function in script.load.")
        feed = self._pixels(batch) if self.config["inputs"] == "images" else self._columns(batch)
        fixed = self.graph_inputs[0].shape[0]
        size = fixed if isinstance(fixed, int) else len(batch)
        rows = []
        for start in range(0, len(batch), size):  # A graph of a fixed batch gets copies as filler.
            chosen = np.arange(start, start + size).clip(max=len(batch) - 1)
            rows += self._rows(self.session.run(None, {k: v[chosen] for k, v in feed.items()}))
        return rows[: len(batch)]

    def _rows(self, outputs: list[Any]) -> list[Any]:
        """Split a graph's outputs into one for each input.

        skl2onnx gives labels and then probabilities. Other graphs give scores.
        """
        first = np.asarray(outputs[0])
        if len(outputs) != 2 or first.dtype.kind == "f":
            return list(first)
        best = (max(row.values() if isinstance(row, dict) else row) for row in outputs[1])
        classes = self.config["classes"]
        if classes and first.dtype.kind in "iu":  # The probabilities are in the classes' order.
            rows = (list(row.values()) if isinstance(row, dict) else row for row in outputs[1])
            return [np.asarray(row) for row in rows]
        return [
            {"label": str(label), "probability": float(probability)}
            for label, probability in zip(first, best, strict=True)
        ]

    def _pixels(self, images: Sequence[Any]) -> dict[str, np.ndarray]:
        from PIL import Image

        if self.config.get("lacks_normalize"):
            raise WrongInput("The model's normalization is unknown. Train with script.normalize.")
        _, *shape = self.graph_inputs[0].shape
        is_channels_last = shape[2] in (1, 3) and shape[0] not in (1, 3)  # as from Keras
        channels, height, width = (shape[2], *shape[:2]) if is_channels_last else shape
        if not (isinstance(height, int) and isinstance(width, int)):
            raise WrongInput(
                "The graph does not say its images' size. Name a function in script.load."
            )
        converted = (image.convert("L" if channels == 1 else "RGB") for image in images)
        resized = [image.resize((width, height), Image.Resampling.BILINEAR) for image in converted]
        pixels = np.stack(resized).reshape(len(images), height, width, -1) / 255
        if normalize := self.config.get("normalize"):
            pixels = (pixels - normalize["mean"]) / normalize["std"]
        pixels = pixels if is_channels_last else pixels.transpose(0, 3, 1, 2)
        return {self.graph_inputs[0].name: pixels.astype(_numpy_type(self.graph_inputs[0]))}

    def _columns(self, frame: pandas.DataFrame) -> dict[str, np.ndarray]:
        """Feed each column to the graph's input of its name, or all of them to one, in the table's order."""
        if all(one.name in frame for one in self.graph_inputs):
            chosen = {one.name: [one.name] for one in self.graph_inputs}
        else:
            width = self.graph_inputs[0].shape[-1]
            columns = _features(frame.columns, width)
            if len(self.graph_inputs) > 1 or (isinstance(width, int) and len(columns) != width):
                wanted = ", ".join(f"{one.name} {one.shape}" for one in self.graph_inputs)
                raise WrongInput(
                    f"The model takes {wanted}, and the table has {len(columns)} columns: "
                    f"{', '.join(map(str, columns[:30]))}. Give only its features, in their order."
                )
            chosen = {self.graph_inputs[0].name: columns}
        try:
            return {
                o.name: frame[chosen[o.name]].to_numpy(_numpy_type(o)) for o in self.graph_inputs
            }
        except ValueError as error:
            raise WrongInput(f"The model takes numbers: {error}.") from None


def _numpy_type(graph_input: Any) -> str:
    name = graph_input.type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64", "string": "object"}.get(name, name)


load = _load_pyfunc = ScriptModel
