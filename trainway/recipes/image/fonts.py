"""The font of the captions on pictures."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont


@cache
def load_font(size: int) -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    """Load Matplotlib's font without importing that package, since Pillow's has no accents."""
    if (package := find_spec("matplotlib")) and package.origin:
        file = Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
        if file.exists():
            return ImageFont.truetype(file, size)
    return ImageFont.load_default(size)
