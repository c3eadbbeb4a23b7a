"""An image classifier: decoding, preprocessing, the network and prediction.

This file is copied into each packaged model, beside `model.json` and `weights.safetensors`.
Registration and training decode through it too, so they see the images that prediction sees.
"""

from __future__ import annotations

import importlib
import io
import json
import runpy
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageFile, ImageOps

if TYPE_CHECKING:
    import pandas
    import torch

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF", "JPEG2000", "HEIF")
HEIC_BRANDS = (
    b"ftypheic",
    b"ftypheix",
    b"ftypheim",
    b"ftypheis",
    b"ftyphevc",
    b"ftypmif1",
    b"ftypmsf1",
)
OTHER_BYTE_ORDER = {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA")
    for order, other in ("BL", "LB", "NB" if sys.byteorder == "little" else "NL")
}
BATCH = 64

Levels = Sequence[float]  # black, then white


class Unreadable(ValueError):
    """The bytes are not a whole image in a known format."""


def decode(content: bytes, levels: Levels | None = None) -> Image.Image:
    """Decode a file into the upright RGB image that a person sees, with transparent parts on white.

    Args:
        content: The bytes of an image file.
        levels: The values that become black and white in an image of more than 8 bits. By
            default they are the ends of its type's range.

    Raises:
        Unreadable: For any fault in the bytes.
    """
    with _explaining_faults(content):
        if levels and (values := deep_values(content)) is not None:
            return _to_rgb(_stretched(values, levels))
        return _to_rgb(_upright(open_image(io.BytesIO(content))))


@contextmanager
def _explaining_faults(content: bytes) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about damaged metadata, and Pillow's own size limit
            yield
    except Image.UnidentifiedImageError as error:
        raise Unreadable("not an image in a known format" if content else "empty file") from error
    except Image.DecompressionBombError as error:
        raise Unreadable(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Each format's library raises its own kinds for a damaged file.
        raise Unreadable(" ".join(str(error).split()) or type(error).__name__) from error


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Open an image by reading its header. The content says which format it is."""
    Image.init()
    if file.read(12)[4:] in HEIC_BRANDS and "HEIF" not in Image.OPEN:
        import pillow_heif  # noqa: PLC0415 (start-up time, and only these files need it)

        pillow_heif.register_heif_opener()
    image = Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return image


def deep_values(content: bytes) -> np.ndarray | None:
    """Return the upright pixels of an image of more than 8 bits, and None for any other."""
    with _explaining_faults(content):
        image = open_image(io.BytesIO(content))
        if _is_deep(image):
            return np.nan_to_num(np.asarray(_upright(image)), posinf=0, neginf=0)
        # Of 16-bit colours Pillow keeps the high bytes. Told the other byte order, it keeps the low.
        if not image.tile or _raw_mode(image.tile[0]) not in OTHER_BYTE_ORDER:
            return None
        low = open_image(io.BytesIO(content))
        low.tile = [_with_other_byte_order(tile) for tile in low.tile]
        return np.asarray(_upright(image)).astype(np.uint16) << 8 | np.asarray(_upright(low))


def _is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _raw_mode(tile: Any) -> object:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args


def _with_other_byte_order(tile: Any) -> Any:
    mode = OTHER_BYTE_ORDER[str(_raw_mode(tile))]
    return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)


def _stretched(values: np.ndarray, levels: Levels) -> Image.Image:
    black, white = levels
    pixels = np.rint((values.astype(np.float32) - black) * (255 / (white - black))).clip(0, 255)
    if values.ndim == 3 and values.shape[2] == 4:
        pixels[:, :, 3] = values[:, :, 3] >> 8  # Opacity always has the whole range.
    return Image.fromarray(pixels.astype(np.uint8))


def _to_rgb(image: Image.Image) -> Image.Image:
    if _is_deep(image):
        # Pillow's own conversion clips deep pixels at 255, which turns them white.
        deep = np.nan_to_num(np.asarray(image, dtype=np.float32))
        if image.mode == "F":
            white = 1.0 if deep.max() <= 1 else max(255.0, float(deep.max()))
        else:
            white = max(65535.0, float(deep.max()))
        grey = np.array(_stretched(deep, (0, white)))
        if "transparency" in image.info:
            grey[deep == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def centre(image: Image.Image, size: int, share: float) -> np.ndarray:
    """Crop the middle square, `share` of the shorter side wide, as `size` x `size` x 3 bytes."""
    side = min(image.size) * share
    left, top = (image.width - side) / 2, (image.height - side) / 2
    box = (left, top, left + side, top + side)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, box=box))


def normalise(pixels: torch.Tensor, mean: Sequence[float], std: Sequence[float]) -> torch.Tensor:
    """Normalize an N x 3 x H x W batch with values up to 255, as the network takes it."""
    import torch  # noqa: PLC0415 (start-up time)

    # By whole rows with the channels last. Broadcasting over three channels is several times slower.
    pixels = pixels.expand(-1, 3, -1, -1)
    count, _, height, width = pixels.shape
    # Filled in on the device, since a CUDA graph would repeat a copy from memory that is gone.
    numbers = [torch.full((), float(one), device=pixels.device) for one in (*mean, *std)]
    shift, scale = (torch.stack(numbers).view(2, -1) * 255).repeat(1, width)
    rows = pixels.permute(0, 2, 3, 1).reshape(count, height, -1).to(torch.float32, copy=True)
    return rows.sub_(shift).div_(scale).view(count, height, width, 3).permute(0, 3, 1, 2)


def build_network(
    name: str, classes: int, args: dict[str, Any], code: Path | None = None
) -> torch.nn.Module:
    """Build the network with random weights."""
    from torch import nn  # noqa: PLC0415 (start-up time)

    network = _construct(name, classes, args, code)
    for layer in network.modules():
        if type(layer) is nn.AdaptiveAvgPool2d and layer.output_size not in (1, (1, 1)):
            layer.forward = partial(adaptive_average, size=layer.output_size)  # type: ignore[method-assign]
    return network


def adaptive_average(maps: torch.Tensor, size: Any) -> torch.Tensor:
    """Pool as `AdaptiveAvgPool2d` does, but on an accelerator by two matrix products.

    torch's own kernel is not deterministic on CUDA, and MPS takes only sizes that divide.
    """
    import torch  # noqa: PLC0415 (start-up time)

    if maps.is_cpu:
        return torch.nn.functional.adaptive_avg_pool2d(maps, size)

    def windows(side: int, count: int | None) -> torch.Tensor:
        """Return a `count` x `side` matrix with a 1 where a window covers a position."""
        count = count or side
        places, numbers = (torch.arange(n, device=maps.device) for n in (side, count))
        starts, ends = numbers[:, None] * side, (numbers[:, None] + 1) * side
        return (((places + 1) * count > starts) & (places * count < ends)).to(maps.dtype)

    down, across = map(windows, maps.shape[-2:], np.broadcast_to(size, 2).tolist())
    return down @ maps @ across.T / (down.sum(1)[:, None] * across.sum(1))


def _construct(name: str, classes: int, args: dict[str, Any], code: Path | None) -> torch.nn.Module:
    if name == "small-cnn":
        return small_cnn(classes, **args)
    if name.startswith("torchvision/"):
        import torchvision  # noqa: PLC0415 (start-up time)

        return torchvision.models.get_model(name.partition("/")[2], num_classes=classes, **args)
    if ":" in name:
        module, _, factory = name.partition(":")
        with _importing_from(code, module.partition(".")[0]):
            build: Any = reduce(getattr, factory.split("."), importlib.import_module(module))
            return build(num_classes=classes, **args)
    import timm  # noqa: PLC0415 (start-up time)

    return timm.create_model(name, num_classes=classes, **args)


def small_cnn(
    classes: int, width: int = 16, batch_norm: bool = True, dropout: float = 0.2
) -> torch.nn.Module:
    """Build a network of three convolutions, for images of about 8 to 64 pixels."""
    from torch import nn  # noqa: PLC0415 (start-up time)

    def block(inputs: int, outputs: int) -> list[nn.Module]:
        norm = nn.BatchNorm2d(outputs) if batch_norm else nn.Identity()
        return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=not batch_norm), norm, nn.ReLU()]

    return nn.Sequential(
        *block(3, width),
        nn.MaxPool2d(2),
        *block(width, 2 * width),
        nn.MaxPool2d(2),
        *block(2 * width, 4 * width),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(4 * width * 16, classes),
    )


@contextmanager
def _importing_from(code: Path | None, package: str) -> Iterator[None]:
    """Let the modules in `code` win over any of the same name, and then put everything back.

    Two versions of one model can be loaded side by side, each with its own copy of the code.
    """
    if code is None or not code.is_dir():
        yield
        return
    shadowed = {package, "app", "flows", "tasks", "training"}
    hidden = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in shadowed}
    sys.path.insert(0, str(code))
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes_bytecode
        sys.path.remove(str(code))
        for name, module in list(sys.modules.items()):
            file = str(getattr(module, "__dict__", {}).get("__file__"))
            if name.partition(".")[0] in shadowed or file.startswith(str(code)):
                del sys.modules[name]
        sys.modules.update(hidden)


class Classifier:
    """A packaged image classifier, loaded for prediction."""

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        from safetensors.torch import load_file  # noqa: PLC0415 (start-up time)

        folder = Path(folder)
        config = json.loads((folder / "model.json").read_text())
        self.classes: list[str] = config["classes"]
        self.preprocessing = config["preprocessing"]
        self.decider = runpy.run_path(str(folder / "decisions.py"))["Decider"](config)
        self.device = device
        self.network = build_network(
            config["name"], len(self.classes), config["args"], folder / "code"
        )
        self.network.load_state_dict(load_file(folder / "weights.safetensors"))
        self.network.to(device).eval()

    def prepare(self, image: Image.Image) -> np.ndarray:
        """Crop and resize a decoded image as the model expects."""
        return centre(image, self.preprocessing["size"], self.preprocessing["centre_share"])

    def log_probabilities(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        """Compute one row for each prepared image, with a column for each class."""
        import torch  # noqa: PLC0415 (start-up time)

        pixels = torch.from_numpy(np.stack(prepared)).to(self.device).permute(0, 3, 1, 2)
        inputs = normalise(pixels, self.preprocessing["mean"], self.preprocessing["std"])
        with torch.inference_mode():
            return self.decider.log_probabilities(self.network(inputs.contiguous()))

    def classify(self, prepared: Sequence[np.ndarray]) -> list[tuple[Any, ...]]:
        """Return each image's label and its probability; or its labels, and the probability of each."""
        rows = self.log_probabilities(prepared) if prepared else np.empty(0)
        return [tuple(self.decider.answer(np.exp(row)).values()) for row in rows]

    def predict(self, frame: pandas.DataFrame, params: Any = None) -> pandas.DataFrame:
        """Predict for MLflow. The column `image` holds the bytes of image files."""
        import pandas  # noqa: PLC0415 (start-up time)

        files, levels = list(frame["image"]), self.preprocessing.get("levels")
        rows = []
        for start in range(0, len(files), BATCH):
            images = (decode(file, levels) for file in files[start : start + BATCH])
            rows += self.classify(list(map(self.prepare, images)))
        columns = (
            ["labels", "probabilities"] if self.decider.is_multi_label else ["label", "probability"]
        )
        return pandas.DataFrame(rows, columns=columns)


load = _load_pyfunc = Classifier
