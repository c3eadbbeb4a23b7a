"""Small pictures of a dataset's images with their annotations: previews and the contact sheet."""

from __future__ import annotations

from PIL import Image, ImageDraw

from trainway.core.parallel import in_threads
from trainway.data.kind import PathOf
from trainway.data.splits.assignment import draw
from trainway.data.store.manifest import Manifest
from trainway.recipes.annotated import drawing
from trainway.recipes.annotated.data.stored import load_targets
from trainway.recipes.image.data.pictures import CAPTION, SHEET_CLASSES
from trainway.recipes.image.fonts import load_font
from trainway.recipes.image.inference import decode

PREVIEW_SIZE = (384, 384)
SHEET_COLUMNS, CELL_WIDTH, CELL_HEIGHT, GAP = 4, 240, 180, 4


def draw_sample(
    manifest: Manifest, name: str, path_of: PathOf, size: tuple[int, int]
) -> Image.Image:
    """Draw a sample's boxes or mask over its image, which is resized to fit `size`."""
    targets, whole = load_targets(path_of), decode(path_of(name).read_bytes(), manifest.levels)
    scale = min(size[0] / whole.width, size[1] / whole.height)
    image = whole.resize((max(1, round(whole.width * scale)), max(1, round(whole.height * scale))))
    if "boxes" not in (own := targets[name]):
        mask = Image.fromarray(targets.draw_mask(name, manifest.classes, path_of))
        return drawing.draw_mask(image, mask, manifest.classes)
    boxes: list[drawing.Box] = [
        {"label": b.label, "box": [b.x1, b.y1, b.x2, b.y2]} for b in own["boxes"]
    ]
    return drawing.draw_boxes(image, boxes, manifest.classes, scale)


def draw_contact_sheet(manifest: Manifest, path_of: PathOf) -> bytes:
    """Draw a JPEG with a row of random samples for each of the first classes that occur."""
    by_class: dict[str, list[str]] = {label: [] for label in manifest.classes}
    for sample in manifest.by_label():
        by_class[sample.label].append(sample.path)
    rows = [(label, names) for label, names in by_class.items() if names][:SHEET_CLASSES]
    width, height = CELL_WIDTH + GAP, CELL_HEIGHT + CAPTION + GAP
    sheet = Image.new("RGB", (SHEET_COLUMNS * width + GAP, len(rows) * height), "white")
    places: dict[str, list[tuple[int, int]]] = {}
    for row, (label, names) in enumerate(rows):
        title = f"{' '.join(label.split())[:80]}  ({len(names):,})"
        ImageDraw.Draw(sheet).text((GAP, row * height + 3), title, "black", load_font(14))
        spaced = names[:: max(1, len(names) // 100)]
        chosen = sorted(spaced, key=lambda name: (name in places, draw(name)))[:SHEET_COLUMNS]
        for column, name in enumerate(chosen):
            places.setdefault(name, []).append((GAP + column * width, row * height + CAPTION))
    load_targets(path_of)  # once, and not on each thread
    cell = CELL_WIDTH, CELL_HEIGHT
    drawn = in_threads(lambda name: draw_sample(manifest, name, path_of, cell), places)
    for image, corners in zip(drawn, places.values(), strict=True):
        for corner in corners:
            sheet.paste(image, corner)
    return drawing.to_jpeg(sheet)
